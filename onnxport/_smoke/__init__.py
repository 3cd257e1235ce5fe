"""Exporting, checking and verifying every model of a manifest."""
