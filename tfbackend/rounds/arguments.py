"""Checks of the arguments that the public functions take."""

from __future__ import annotations

import dataclasses
import difflib
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfbackend import errors, storage
from tfbackend.data import manifest
from tfbackend.data.options import DataOptions


def check_counts(minimum: int = 1, **values: int | None) -> None:
    """Raises `InputError` unless each value is None or a whole number of at least `minimum`."""
    for name, value in values.items():
        if value is not None and not (isinstance(value, numbers.Integral) and value >= minimum):
            raise errors.InputError(
                f"{name} must be a whole number of {minimum} or more, not {value!r}."
            )


def check_fraction(**values: float) -> None:
    """Raises `InputError` unless each value is from 0 to 1."""
    for name, value in values.items():
        if not (isinstance(value, numbers.Real) and 0 <= value <= 1):
            raise errors.InputError(f"{name} must be a number from 0 to 1, not {value!r}.")


def paths_in(data: Any) -> list[storage.Path]:
    """The paths that some data consists of; none for a Python object, such as a list of ids."""
    items = list(data) if isinstance(data, list | tuple) else [data]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    first = items[0]
    may_be_ids = first is not data and isinstance(first, str)
    return [] if may_be_ids and not (storage.exists(first) or storage.match(first)) else items


def check_one_store(**values: Any) -> None:
    """Raises `InputError` if a store is among several paths."""
    for name, data in values.items():
        paths = paths_in(data)
        if len(paths) > 1 and (store := next(filter(manifest.is_store, paths), None)):
            raise errors.InputError(
                f"--{name} names {len(paths)} paths, and {store} is a client store, which cannot "
                "be joined with other data. Give all the tables instead, or make one store of them "
                "with `tfbackend partition TABLE TABLE ... --out STORE`."
            )


def data_options(
    function: str,
    keywords: Mapping[str, Any],
    advice: Mapping[str, str] | None = None,
    parameters: Iterable[str] = (),
) -> DataOptions:
    """The data options among a function's extra keywords. Any other is a `TypeError`.

    The error gives the `advice` for that keyword, or the nearest option or parameter, or else the
    advice under "".
    """
    known = [field.name for field in dataclasses.fields(DataOptions)]
    for name in keywords:
        if name not in known:
            nearest = difflib.get_close_matches(name, [*known, *parameters], n=1, cutoff=0.75)
            guess = f"Did you mean {nearest[0]}?" if nearest else (advice or {}).get("", "")
            hint = (advice or {}).get(name, guess)
            problem = f"{function}() got an unexpected keyword argument {name!r}."
            raise TypeError(f"{problem} {hint}".rstrip())
    return DataOptions(**keywords)
