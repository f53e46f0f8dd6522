"""ERRNet (Wei et al., 2019)."""
