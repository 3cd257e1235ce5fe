"""Loading a PyTorch source and its weights."""
