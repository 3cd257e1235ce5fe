"""Scripts that run in the environment of the real Keras."""
