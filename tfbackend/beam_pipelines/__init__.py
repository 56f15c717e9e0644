"""Rounds as Beam pipelines, the driver for many rounds, and the folder that a run is kept in."""
