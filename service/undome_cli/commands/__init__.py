"""The commands. Each imports what it needs inside its function, so that `--help` is instant."""
