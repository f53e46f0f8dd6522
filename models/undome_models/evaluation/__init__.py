"""Quality metrics of an exported model."""
