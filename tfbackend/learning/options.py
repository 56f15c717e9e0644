"""The enumerations that the algorithms take."""

import enum


class ClientWeighting(enum.Enum):
    """How much each client's update counts in the mean."""

    UNIFORM = 1
    NUM_EXAMPLES = 2


class LoopImplementation(enum.Enum):
    """Accepted so that programs port unchanged. Either way a client's loop is a plain `While`."""

    DATASET_ITERATOR = 1
    DATASET_REDUCE = 2
