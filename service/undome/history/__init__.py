"""The history of each camera's glare episodes."""
