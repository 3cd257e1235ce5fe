"""Keras model files of every version. See docs/keras.md."""
