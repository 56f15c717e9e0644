"""Evaluates a round of a run on any data: over all clients, and for each of them."""
