"""Histograms with a count for every node of a tree over the bins, for range queries."""
