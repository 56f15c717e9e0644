"""Rebuilds a graph op by op, with datasets, variables and random state turned into plain loops.

`replay` walks the graph. Each other module holds the rules for one family of ops; `rules` joins
them. `scope` carries the mutable state through the loops and branches that the rules emit.
"""
