"""Sums of values that each client compresses first."""
