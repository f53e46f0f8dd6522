"""Simulated RTSP cameras, for the demo, the benchmark and the tests."""
