"""The flag that picks one round of a run, shared by the commands that use a trained model."""

from __future__ import annotations

import argparse
import logging
import re
from typing import TYPE_CHECKING

from tfbackend.tools import wording

if TYPE_CHECKING:
    from tfbackend.runs.reader import Run

_LOGGER = logging.getLogger(__name__)


def add(parser: argparse._ActionsContainer) -> None:
    """Declares the flag, in a parser or in one of its groups."""
    parser.add_argument(
        "--round",
        type=_number_or_best,
        metavar="N|best",
        help="the run's round to use: a number; best, for the lowest held-out loss; or "
        "best:METRIC, best:min:METRIC or best:max:METRIC (default: the last)",
    )


def chosen(args: argparse.Namespace, run: Run) -> int:
    """The number of the round that the flag names. For the best, it logs which that is and why."""
    from tfbackend.runs.held_out import best

    if not isinstance(args.round, str):
        return run.round_number(args.round)
    found = run.best(best.metric_in(args.round))
    _LOGGER.info("Round %d is the best: it has %s.", found.number, wording.printable(found.reason))
    if found.not_comparable:
        _LOGGER.warning(
            "That leaves out %s whose evaluation had other data or another program.",
            wording.count(found.not_comparable, "round"),
        )
    return found.number


def _number_or_best(text: str) -> int | str:
    if text.isdecimal():
        return int(text)
    if re.fullmatch(r"best(:.+)?", text):
        return text
    raise argparse.ArgumentTypeError(
        f"expected a whole number of 0 or more, best or best:METRIC, but got {text!r}"
    )
