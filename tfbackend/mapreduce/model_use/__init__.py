"""The graphs of a package that no round runs, and the evaluations that are made from them."""
