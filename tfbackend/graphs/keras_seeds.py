"""Makes a Keras 3 layer's draws, such as dropout's, differ from call to call unless it has a seed.

Keras draws with stateless ops, seeded from a variable that it fills once, in Python. A computation
starts its variables anew on each call, so every client and round would get the same numbers.
"""

from __future__ import annotations

import gc
import sys
import traceback
import weakref
from typing import Any

import tensorflow as tf

# What Keras calls the variable behind each source of randomness, such as a Dropout layer.
VARIABLE_NAME = "seed_generator_state"
_SEED_LIMIT = 2**30  # Keras counts up from a seed, which may be an int32.

_generators: weakref.WeakSet[Any] = weakref.WeakSet()


def is_being_made_unseeded(variable_name: str | None) -> bool:
    """Whether the variable now being created is that of a `SeedGenerator` that has no seed."""
    if VARIABLE_NAME not in (variable_name or ""):
        return False
    # Keras tells a variable nothing of its generator, whose constructor is among our callers.
    for frame, _ in traceback.walk_stack(None):
        owner = frame.f_locals.get("self")
        if owner is not None and any(c.__name__ == "SeedGenerator" for c in type(owner).__mro__):
            return owner.get_config()["seed"] is None
    return False


def is_unseeded_state(handle: tf.Tensor) -> bool:
    """Whether the handle is that of a `SeedGenerator`'s variable, and the generator has no seed."""
    if VARIABLE_NAME not in str(handle):
        return False
    return not any(
        getattr(getattr(getattr(owner, "state", None), "_value", None), "handle", None) is handle
        and owner.get_config()["seed"] is not None
        for owner in find_generators()
    )


def find_generators() -> list[Any]:
    """Every `SeedGenerator`. One that `gc.freeze` has hidden is found only if it was before."""
    # A variable has no link to its generator, but every generator has one to its class.
    keras = sys.modules.get("keras")
    classes = [keras.random.SeedGenerator] if keras else []
    for each in classes:
        classes += each.__subclasses__()
    _generators.update(owner for owner in gc.get_referrers(*classes) if type(owner) in classes)
    return list(_generators)


def fresh_state(dtype: tf.DType) -> tf.Tensor:
    """A generator's state, from an unseeded draw, which the kernel keys by round and client."""
    return tf.cast(tf.random.uniform([2], 0, _SEED_LIMIT, tf.int64), dtype)
