"""A folder of the user's, with no `__init__.py`, that is named like a package of ours."""

BATCH_SIZE = 2
