"""Rounds and partitioning as Beam pipelines, and the runners that they go to."""
