"""Fences: copies, put where one of Grappler's rewrites would change a value.

`hazards.py` lists those rewrites, `provenance.py` finds where one could apply, and `editing.py`
adds and removes the fences.
"""
