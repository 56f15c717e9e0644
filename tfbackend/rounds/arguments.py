"""Checks of the arguments that the public functions take."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

from tfbackend import errors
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


def data_options(function: str, keywords: Mapping[str, Any], advice: str = "") -> DataOptions:
    """The data options among a function's extra keywords. Any other is a `TypeError`."""
    known = {field.name for field in dataclasses.fields(DataOptions)}
    for name in keywords:
        if name not in known:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}.{advice}")
    return DataOptions(**keywords)
