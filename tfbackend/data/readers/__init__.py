"""A reader for each file format. `tables.read` chooses among them."""
