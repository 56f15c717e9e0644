"""Writes a table again, with a run's prediction beside each row."""
