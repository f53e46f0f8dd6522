"""The `undome` command, with the demo, the benchmark and the soak test."""
