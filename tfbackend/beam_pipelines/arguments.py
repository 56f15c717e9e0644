"""Checks of the numbers that the public functions take."""

from __future__ import annotations

import numbers

from tfbackend import errors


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
