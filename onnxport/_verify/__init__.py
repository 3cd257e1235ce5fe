"""Comparing a written model with a reference."""
