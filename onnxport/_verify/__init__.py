"""Comparing a candidate model with a reference."""
