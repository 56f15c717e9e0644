"""The check of an integer argument. It needs no TensorFlow, so every library can share it."""

import numbers


def count(value: object, name: str, least: int = 1) -> int:
    """Returns the argument called `name`, which must be an integer of `least` or more."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; got {value!r:.80}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}; got {value}.")
    return int(value)
