"""A trained run applied to a table: predictions for its rows, and metrics for its clients."""
