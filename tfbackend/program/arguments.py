"""Checks of the counts and periods that a program's parts are given."""

import datetime
import numbers
from typing import Any

from tfbackend.integer_arguments import count as count


def period(value: Any, name: str, may_be_zero: bool = False) -> int | datetime.timedelta:
    """Returns the argument called `name`, which must be a positive count or length of time."""
    if isinstance(value, numbers.Integral):
        return count(value, name)
    if not isinstance(value, datetime.timedelta):
        raise TypeError(f"{name} must be an integer or a datetime.timedelta; got {value!r:.80}.")
    if value < datetime.timedelta(0) or not (value or may_be_zero):
        raise ValueError(f"{name} must be a positive length of time; got {value!r}.")
    return value
