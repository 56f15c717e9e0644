"""Random rotations, which spread a value evenly over its entries before it is quantised."""
