"""Veils: glare with no shape of its own, detected by comparing a view with its baseline."""
