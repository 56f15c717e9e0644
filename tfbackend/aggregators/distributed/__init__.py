"""Differential privacy over secure sums of integers, with discrete noise."""
