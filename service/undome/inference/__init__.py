"""The inference process, its client, and the model's folder."""
