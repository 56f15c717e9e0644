"""Models with local variables, which each client rebuilds from its data and never sends."""
