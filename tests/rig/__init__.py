"""Test fixtures: encoded clips, an RTSP proxy that injects faults, and an estimator that knows the ground truth."""
