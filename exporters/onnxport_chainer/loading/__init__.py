"""Recognising a Chainer source, and reading its weights."""
