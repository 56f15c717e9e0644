"""Lowers ops for XLA, so that they give what eager TensorFlow gives or clear the program's flag."""
