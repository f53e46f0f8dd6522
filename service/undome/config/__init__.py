"""The config schema, and loading it from a file and the environment."""
