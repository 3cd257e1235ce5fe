"""Exporting a Transformers model for its task, as a folder in the layout that optimum and Transformers.js load."""
