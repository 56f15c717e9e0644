"""The state that a new run starts from: its program's own, or one taken from another run."""

from __future__ import annotations

import logging

from tfbackend.mapreduce.package import Package
from tfbackend.rounds import worker_cache
from tfbackend.rounds.values import Leaves, to_leaves
from tfbackend.runs import weights
from tfbackend.runs.reader import Run

_LOGGER = logging.getLogger(__name__)


def first_state(package: Package, parent: Run | None) -> Leaves:
    """The state before round 1. `parent` is the run that `--initial_state` names."""
    if parent is None:
        return worker_cache.initial_state(package)
    weights.check(parent.package, package, f"The state of {parent.path} cannot start this run")
    state = to_leaves(parent.state(), parent.package.state_type)
    _LOGGER.info("Starting from round %d of %s.", parent.rounds, parent.path)
    return weights.state_for(package, parent.package, state)
