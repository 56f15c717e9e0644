"""The state that a new run starts from: its program's own, or one taken from another run."""

from __future__ import annotations

import dataclasses
import functools
import logging
from typing import Any, NamedTuple

import numpy as np

from tfbackend import errors
from tfbackend.graphs import bindings, inspection
from tfbackend.language import leaves, types
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import worker_cache
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.values import Leaves, to_leaves
from tfbackend.runs import weight_transfer, weights
from tfbackend.runs.reader import Run
from tfbackend.runs.weight_names import WeightNames

_LOGGER = logging.getLogger(__name__)


class FirstState(NamedTuple):
    """The state before round 1.

    Attributes:
        leaves: Its tensors.
        is_whole: Whether it goes on with all that the parent learnt. Hyperparameters may differ.
        clients: The parent's state at the clients, if it goes on too.
    """

    leaves: Leaves
    is_whole: bool = False
    clients: Snapshot | None = None


def first_state(package: Package, parent: Run | None) -> FirstState:
    """The state before round 1. `parent` is the run that `--initial_state` names."""
    first = (
        _from_parent(package, parent) if parent else FirstState(worker_cache.initial_state(package))
    )
    return first._replace(leaves=_with_new_trees(package, first.leaves))


def _with_new_trees(package: Package, state: Leaves) -> Leaves:
    """A run accounts for its trees from their first round, and takes over no other's noise."""
    return state if package.privacy is None else package.privacy.with_new_trees(state)


def _from_parent(package: Package, parent: Run) -> FirstState:
    problem = f"The state of {parent.path} cannot start this run"
    source, target = weights.names_of(parent.package), weights.names_of(package)
    last = _with_new_trees(parent.package, to_leaves(parent.state(), parent.package.state_type))
    notes: list[str] = []
    if source is None or target is None:
        weights.check(parent.package, package, problem)
        state = weights.state_for(package, parent.package, last)
        if state is last and parent.package.signature.at_clients != package.signature.at_clients:
            raise errors.InputError(f"{problem}: they place other parts of it at CLIENTS.")
        if state is last and not weights.has_same_client_state(parent.package, package):
            raise errors.InputError(f"{problem}: they declare other types for it at CLIENTS.")
        first = FirstState(state)
        if state is last:
            first, notes = _take_whole(parent.package, package, last)
    else:
        try:
            first, notes = _take(source, target, last)
        except errors.InputError as error:
            raise errors.InputError(f"{problem}: {error}") from None
    if parent.package.client_state_type is not None:
        if first.is_whole:
            first = first._replace(clients=parent.snapshot())
        else:
            notes.append("The state at the clients is not taken.")
    # Python shows a warning, and nothing less, where logging is not set up.
    level = logging.WARNING if notes else logging.INFO
    listed = "".join(f"\n  {note}" for note in notes)
    _LOGGER.log(level, "Starting from round %d of %s.%s", parent.rounds, parent.path, listed)
    return first


def _take_whole(source: Package, target: Package, last: Leaves) -> tuple[FirstState, list[str]]:
    """As `_take`, for two states of one type in which no weights are known."""
    before, now = _State(source), _State(target)
    state_type: Any = target.state_type
    paths = leaves.leaf_paths(state_type)
    state, todays, kept = list(last), [], []
    for i in sorted(set(source.unchanged) & set(target.unchanged)):
        if np.array_equal(last[i], now.initial[i]):
            continue
        # An array may be frozen weights, and an integer the seed of what has been learnt.
        is_setting = _is_one_float(now.initial[i]) and np.array_equal(last[i], before.initial[i])
        if target.signature.at_clients[i]:
            state[i] = now.initial[i]
        elif is_setting and not now.is_drawn(i):
            state[i] = now.initial[i]
            todays.append(paths[i])
        else:
            kept.append(paths[i])
    lists = [
        ("No round changes these, so they are today's", todays),
        ("No round changes these, and they are that run's, not today's", kept),
    ]
    notes = [f"{title}: {', '.join(p or 'the state' for p in of)}" for title, of in lists if of]
    return FirstState(state, is_whole=True), notes


def _take(source: WeightNames, target: WeightNames, last: Leaves) -> tuple[FirstState, list[str]]:
    """The state, and a line on each thing that was not taken as it was."""
    transfer = weight_transfer.plan(source, target)
    if not transfer.taken and target.paths:
        raise errors.InputError(
            "no weight has the same path and shape in both models. It has "
            f"{weight_transfer.names(source, source.paths) or 'none'}; this program has "
            f"{weight_transfer.names(target, target.paths)}.\n"
            "Give the layers the same names in both, or leave out --initial_state."
        )
    before, now = _State(source.package), _State(target.package)
    given = worker_cache.run_graph(source.package, "get_model_weights", last)
    own = worker_cache.run_graph(target.package, "get_model_weights", now.initial)

    is_same_model = transfer.is_identity(source, target)
    going_on = [name for name in now.parts if is_same_model and _goes_on(name, before, now)]
    afresh = [
        name
        for name in {**before.parts, **now.parts}
        if name not in going_on and (before.learnt(name) or now.learnt(name))
    ]
    same_clients = weights.has_same_client_state(source.package, target.package)
    is_whole = is_same_model and same_clients and not afresh
    if source.package.client_state_type is not None and not is_whole:
        # The server's part may be a sum of the clients', so neither goes on without the other.
        going_on, afresh = [], [*afresh, *filter(now.learnt, going_on)]
    state = list(now.initial)
    for name in going_on:
        for position, origin in zip(now.learnt(name), before.learnt(name), strict=True):
            state[position] = last[origin]
    arguments = [*state, *transfer.apply(given, own)]
    state = worker_cache.run_graph(target.package, "set_model_weights", arguments)

    notes = _weight_notes(transfer, source, target)
    if afresh:
        notes.append(f"State that is not taken, such as moments or counters: {', '.join(afresh)}")
    return FirstState(state, is_whole), notes


def _weight_notes(
    transfer: weight_transfer.Transfer, source: WeightNames, target: WeightNames
) -> list[str]:
    pairs = sorted(transfer.taken.items())
    cast = [i for i, j in pairs if target.leaf_types[i].dtype != source.leaf_types[j].dtype]
    lists = [
        ("New here, and not in that run", target, sorted(target.paths.keys() - transfer.taken)),
        ("In that run, and not taken", source, transfer.unused(source)),
        ("Taken with their LoRA factors merged in", target, sorted(transfer.merged)),
        ("Taken in another dtype", target, cast),
    ]
    return [
        f"{title}: {weight_transfer.names(model, positions, most=None)}"
        for title, model, positions in lists
        if positions
    ]


@dataclasses.dataclass(frozen=True)
class _State:
    """A process's state, as parts such as `aggregator` and `finalizer`."""

    package: Package

    @functools.cached_property
    def initial(self) -> Leaves:
        return worker_cache.initial_state(self.package)

    @functools.cached_property
    def parts(self) -> dict[str, tuple[types.Type, range]]:
        """The type of each part, and the positions of its leaves."""
        state_type: Any = self.package.state_type
        is_struct = isinstance(state_type, types.StructType)
        parts, start = {}, 0
        for index, (name, part) in enumerate(state_type.items() if is_struct else ()):
            count = len(leaves.leaf_types(part))
            parts[name or f"[{index}]"] = part, range(start, start + count)
            start += count
        return parts

    def learnt(self, name: str) -> list[int]:
        """A part's leaves that rounds change, less the weights. The others are settings."""
        positions = self.parts[name][1] if name in self.parts else ()
        return [position for position in positions if position not in self._not_learnt]

    def settings(self, name: str) -> list[int]:
        return [position for position in self.parts[name][1] if position in self._settings]

    def is_drawn(self, position: int) -> bool:
        """Whether a leaf starts at random, and so is no hyperparameter."""
        return not np.array_equal(self.initial[position], self._another_initial[position])

    def starts_as_a_weight(self, position: int) -> bool:
        return any(np.array_equal(self.initial[position], weight) for weight in self._first_weights)

    @functools.cached_property
    def _first_weights(self) -> Leaves:
        return worker_cache.run_graph(self.package, "get_model_weights", self.initial)

    @functools.cached_property
    def _another_initial(self) -> Leaves:
        return worker_cache.initial_state(self.package)

    @functools.cached_property
    def recipes(self) -> list[bytes]:
        """For each leaf, a digest of the ops with which the server gives it its next value."""
        signature = self.package.signature
        at_server = inspection.recipes(bindings.read_graph(self.package.staged.update))
        return signature.split_result(at_server, [b""] * sum(signature.at_clients))[0]

    @functools.cached_property
    def _settings(self) -> set[int]:
        return set(self.package.unchanged) - self._weights

    @functools.cached_property
    def _weights(self) -> set[int | None]:
        getter = self.package.contents.graphs["get_model_weights"]
        return set(inspection.passed_inputs(bindings.read_graph(getter)))

    @functools.cached_property
    def _not_learnt(self) -> set[int | None]:
        return self._weights | self._settings


def _goes_on(name: str, before: _State, now: _State) -> bool:
    """Whether what the parent learnt in a part is what this program would go on from."""
    if name not in before.parts or not now.parts[name][0].is_assignable_from(before.parts[name][0]):
        return False
    offset = before.parts[name][1].start - now.parts[name][1].start
    learnt = now.learnt(name)
    if [position + offset for position in learnt] != before.learnt(name):
        return False

    def starts_alike(position: int) -> bool:
        ours, theirs = now.initial[position], before.initial[position + offset]
        if np.array_equal(ours, theirs):
            return True
        if _is_uniform(ours) or _is_uniform(theirs):
            return False
        # Any other array is a hyperparameter, such as a weight for each class.
        return now.starts_as_a_weight(position) or now.is_drawn(position)

    # A number that moves, such as a scheduled rate or an adaptive bound, is a hyperparameter too.
    moving = [i for i in learnt if _is_one_float(now.initial[i])]
    if not all(map(starts_alike, [*learnt, *(now.settings(name) if moving else ())])):
        return False
    return all(now.recipes[position] == before.recipes[position + offset] for position in moving)


def _is_one_float(array: np.ndarray) -> bool:
    return not array.ndim and array.dtype.kind == "f"


def _is_uniform(array: np.ndarray) -> bool:
    return not array.size or bool((array == array.flat[0]).all())
