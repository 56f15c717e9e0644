"""Passes from a traced computation to stages of fused TensorFlow graphs."""
