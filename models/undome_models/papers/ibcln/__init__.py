"""IBCLN (Li et al., 2020)."""
