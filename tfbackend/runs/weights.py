"""Takes a model from one program's state into another's, to evaluate it or to start from it."""

from __future__ import annotations

from typing import Any

from tfbackend import errors
from tfbackend.language import types
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import worker_cache
from tfbackend.rounds.values import Leaves


def check(source: Package, target: Package, problem: str) -> None:
    """Raises `InputError`, starting with `problem`, unless `state_for` would work."""
    if _fits(source.state_type, target.state_type):
        return
    given, wanted = _model_type(source), _wanted_type(target)
    if given is None:
        raise errors.InputError(f"{problem}: the program that it comes from keeps no state.")
    if wanted is None:
        raise errors.InputError(
            f"{problem}: the program that should take it keeps no state. Use a learning process, "
            "such as build_fed_eval returns, or a process whose state is the model."
        )
    if not _fits(given, wanted):
        raise errors.InputError(
            f"{problem}: it is {types.brief(given)}, and the program that should take it expects "
            f"{types.brief(wanted)}. Build both from the same model."
        )


def state_for(target: Package, source: Package, state: Leaves) -> Leaves:
    """The target's state: the source's if it fits, or else its initial state with the model."""
    if _fits(source.state_type, target.state_type):
        return state
    model = state
    if source.get_model_weights is not None:
        model = worker_cache.run_graph(source, "get_model_weights", state)
    if target.set_model_weights is None:
        return model
    initial = worker_cache.run_graph(target, "initialize", [])
    return worker_cache.run_graph(target, "set_model_weights", [*initial, *model])


def _fits(given: types.Type | None, wanted: types.Type | None) -> bool:
    return given is not None and wanted is not None and wanted.is_assignable_from(given)


def _model_type(package: Package) -> types.Type | None:
    getter = package.get_model_weights
    return package.state_type if getter is None else getter.type_signature.result


def _wanted_type(package: Package) -> types.Type | None:
    setter: Any = package.set_model_weights
    return package.state_type if setter is None else setter.type_signature.parameter[1]
