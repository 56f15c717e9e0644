"""Takes a model from one program's state into another's, to evaluate it or to start from it."""

from __future__ import annotations

import weakref
from typing import Any

from tfbackend import errors
from tfbackend.language import types
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import worker_cache
from tfbackend.rounds.values import Leaves
from tfbackend.runs import weight_transfer
from tfbackend.runs.weight_names import WeightNames
from tfbackend.runs.weight_transfer import Transfer

# By source and then target, as an evaluation needs its plan every few rounds.
_transfers: weakref.WeakKeyDictionary[Package, weakref.WeakKeyDictionary[Package, Transfer | None]]
_transfers = weakref.WeakKeyDictionary()


def check(source: Package, target: Package, problem: str) -> None:
    """Raises `InputError`, starting with `problem`, unless `state_for` would work."""
    try:
        _whole_transfer(source, target)
    except errors.InputError as error:
        raise errors.InputError(f"{problem}: {error}") from None


def state_for(target: Package, source: Package, state: Leaves) -> Leaves:
    """The target's state: the source's if it fits, or else its initial state with the model."""
    transfer = _whole_transfer(source, target)
    if transfer is None and _fits(source.state_type, target.state_type):
        return state
    model = state
    if source.get_model_weights is not None:
        model = worker_cache.run_graph(source, "get_model_weights", state)
    if target.set_model_weights is None:
        return model
    initial = worker_cache.run_graph(target, "initialize", [])
    if transfer is not None:
        model = transfer.apply(model, worker_cache.run_graph(target, "get_model_weights", initial))
    return worker_cache.run_graph(target, "set_model_weights", [*initial, *model])


def check_evaluation(training: Package, evaluation: Package) -> None:
    """Raises `InputError` unless `evaluation` can take what `training` has learnt."""
    check(training, evaluation, "The model cannot be evaluated")
    kept, wanted = training.client_state_type, evaluation.client_state_type
    if kept is not None and wanted is not None and not kept.is_equivalent_to(wanted):
        raise errors.InputError(
            f"The model cannot be evaluated: each client keeps {types.brief(kept)}, and the "
            f"evaluation expects {types.brief(wanted)}. Build both with the same state at CLIENTS."
        )


def has_same_client_state(one: Package, other: Package) -> bool:
    """Whether each could read the other's state at the clients, or neither has any."""
    ours, theirs = one.client_state_type, other.client_state_type
    return ours is theirs if ours is None or theirs is None else ours.is_equivalent_to(theirs)


def names_of(package: Package) -> WeightNames | None:
    """The model's weights, for a program that can both give and take them."""
    given, wanted = _model_type(package), _wanted_type(package)
    if package.get_model_weights is None or package.set_model_weights is None:
        return None
    return WeightNames(package, given) if given is not None and _fits(given, wanted) else None


def _whole_transfer(source: Package, target: Package) -> Transfer | None:
    """How every weight gets to its place; None if each is there already."""
    known = _transfers.setdefault(source, weakref.WeakKeyDictionary())
    if target not in known:
        given, wanted = names_of(source), names_of(target)
        if given is None or wanted is None:
            _check_types(source, target)
            known[target] = None
        else:
            known[target] = _plan_for_all(given, wanted)
    return known[target]


def _plan_for_all(source: WeightNames, target: WeightNames) -> Transfer | None:
    transfer = weight_transfer.plan(source, target)
    faults = []
    if missing := transfer.missing(target):
        faults.append(f"it lacks {weight_transfer.names(target, missing)}")
    if unused := transfer.unused(source):
        faults.append(f"the other program has no place for {weight_transfer.names(source, unused)}")
    if faults:
        raise errors.InputError(f"{'; and '.join(faults)}. Build both from the same model.")
    return None if transfer.is_identity(source, target) else transfer


def _check_types(source: Package, target: Package) -> None:
    if _fits(source.state_type, target.state_type):
        return
    given, wanted = _model_type(source), _wanted_type(target)
    if given is None:
        raise errors.InputError("the program that it comes from keeps no state.")
    if wanted is None:
        raise errors.InputError(
            "the program that should take it keeps no state. Use a learning process, "
            "such as build_fed_eval returns, or a process whose state is the model."
        )
    if not _fits(given, wanted):
        raise errors.InputError(
            f"it is {types.brief(given)}, and the program that should take it expects "
            f"{types.brief(wanted)}. Build both from the same model."
        )


def _fits(given: types.Type | None, wanted: types.Type | None) -> bool:
    return given is not None and wanted is not None and wanted.is_assignable_from(given)


def _model_type(package: Package) -> types.Type | None:
    getter = package.get_model_weights
    return package.state_type if getter is None else getter.type_signature.result


def _wanted_type(package: Package) -> types.Type | None:
    setter: Any = package.set_model_weights
    return package.state_type if setter is None else setter.type_signature.parameter[1]
