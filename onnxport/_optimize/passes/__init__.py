"""The rewrites of `optimize`. None of them checks its result: the pipeline compares that with the original."""
