"""Cleaning with no service running: `undome.clean` for Python, and the files of `undome clean`."""
