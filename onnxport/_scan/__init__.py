"""Finding the models under a folder, and writing a manifest for them."""
