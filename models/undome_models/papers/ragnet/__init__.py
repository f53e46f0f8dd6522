"""RAGNet (Li et al., 2020)."""
