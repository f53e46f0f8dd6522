"""DADNet (Zou et al., 2020)."""
