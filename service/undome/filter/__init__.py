"""Estimating the reflection layer and subtracting it."""
