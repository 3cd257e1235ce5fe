"""The rewrites of `optimize`. None of them proves anything: the command compares each result with the original."""
