"""The privacy that a run spends: its account, what it inherits, and where it must stop."""
