"""Python functions to trees."""
