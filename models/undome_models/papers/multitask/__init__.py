"""The multi-task GAN (Chou, 2017)."""
