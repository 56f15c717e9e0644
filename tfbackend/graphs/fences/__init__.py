"""Fences: ops that change nothing, put where an optimiser's rewrite would change a value.

`hazards.py` lists Grappler's such rewrites, and `provenance.py` finds where one could apply.
"""
