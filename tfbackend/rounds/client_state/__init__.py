"""The state that a run keeps for each client, in files that are written once and never changed."""
