"""Measuring speed and endurance."""
