"""The export pipeline, and `inspect`, which is its first half."""
