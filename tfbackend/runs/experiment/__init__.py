"""A run as an experiment: what it was given, who launched it, and how it stands."""
