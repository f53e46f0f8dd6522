"""Rendered glare and scenes, for training, evaluation and the demo. It needs no PyTorch."""
