"""A run on disk, and the driver that adds rounds to it."""
