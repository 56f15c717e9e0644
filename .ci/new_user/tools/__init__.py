"""A package of the user's that is named like one of ours."""

LEARNING_RATE = 0.1
