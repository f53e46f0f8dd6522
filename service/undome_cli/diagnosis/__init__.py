"""`undome doctor`: checks the host, and runs the filter on each camera."""
