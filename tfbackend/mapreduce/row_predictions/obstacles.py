"""What a preprocessed value depends on, and why that may be more than one row."""

from __future__ import annotations

from typing import NamedTuple

from tfbackend import errors


class Obstacle(NamedTuple):
    """Why a value is not a function of one row, and what the user can do about that."""

    cause: str
    fix: str


PREPARE_THE_TABLE = (
    "Do that step when you make the table, so that a row is one example, and train on that."
)
RANDOM = Obstacle(
    "draws random numbers, or keeps a count, to make the features",
    "Move augmentation into the model, as Keras's random layers, which rest outside training.",
)
WHOLE_CLIENT = Obstacle(
    "makes the features from all of a client's rows, as a mean over them does",
    "Compute such figures as columns of the table, or use constants or a Normalization layer.",
)
POSITION = Obstacle(
    "makes the features from a row's place in the dataset, or from a second dataset",
    "Make that a column of the table.",
)
SPLITS_ROWS = Obstacle("makes several examples of a row, with `unbatch`", PREPARE_THE_TABLE)
JOINS_ROWS = Obstacle("makes one example of several rows", PREPARE_THE_TABLE)
BRANCHES = Obstacle(
    "mixes datasets that are preprocessed in different ways",
    "Mix the rows first and then map them, so that one function makes every row's features.",
)


class Branch(NamedTuple):
    """One side of a `zip` whose sides hold different rows."""

    zip_number: int
    side: int


# An int is the position of one of the input's components.
Sources = frozenset[int | Obstacle | Branch]


def obstacle_in(sources: Sources) -> Obstacle | None:
    """What keeps a value with those sources from being a function of one row."""
    branches = [source for source in sources if isinstance(source, Branch)]
    if len(branches) > len({branch.zip_number for branch in branches}):
        return JOINS_ROWS
    return min((source for source in sources if isinstance(source, Obstacle)), default=None)


def columns_in(sources: Sources) -> set[int]:
    return {source for source in sources if isinstance(source, int)}


def refusal(obstacle: Obstacle) -> errors.InputError:
    return errors.InputError(
        f"Cannot give each row its prediction: the program's preprocessing {obstacle.cause}. "
        f"{obstacle.fix} An export's `serving_default` takes features that you make yourself."
    )
