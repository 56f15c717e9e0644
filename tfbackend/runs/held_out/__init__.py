"""A run's held-out clients, and the round that did best on them."""
