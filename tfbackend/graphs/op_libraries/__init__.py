"""Ops that are not TensorFlow's own: which library has them, and loading it."""
