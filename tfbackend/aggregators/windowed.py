"""A faster secure sum for model updates, with digits for a window of likely sizes alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, tensors
from tfbackend.aggregators.exact import ExactSecureSumFactory
from tfbackend.aggregators.factory import (
    AggregationFactory,
    build_process,
    wrap_factory,
)
from tfbackend.graphs import flat_tracing
from tfbackend.language import leaves, types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

# int64 holds the total of 8 million such digits.
_WINDOW_BITS = 40
_HALF = 2 ** (_WINDOW_BITS - 1)
_WINDOW_TOP = 2.0**47
# Three digits end at 2**-72, so a number between these two keeps all the bits of a float32.
_SMALLEST, _LARGEST = 1e-14, 1e14


class WindowedSecureSumFactory(ExactSecureSumFactory):
    """A faster sum for large float tensors. A mean over it belongs inside `within_window`.

    An entry is rounded to a multiple of 2**-72, or of 2**-112 in float64. One that is beyond
    2**47, or is not finite, makes the total of its whole tensor NaN.
    """

    def _sum(self, value: Any, dtype: tf.DType, names: Sequence[str]) -> Any:
        return _windowed_sum(value, dtype)


def within_window(mean: AggregationFactory) -> AggregationFactory:
    """Makes it an error if a round's weighted updates do not suit `WindowedSecureSumFactory`.

    No entry may be beyond 1e14, and some client must have one that reaches 1e-14, unless all are
    zero. Rounding then costs each client less than the last bit of the round's largest entry.
    The test comes before the weighting, in which a product can round to zero or to infinity.
    """

    def create(value_type: types.Type, *weight_type: types.Type) -> AggregationProcess:
        inner = mean.create(value_type, *weight_type)
        subject = "An update times its client's weight" if weight_type else "An update"
        scalable = "the weights or the updates" if weight_type else "the updates"

        def survey(value: Any, weight: Any = 1.0) -> Any:
            sizes = tf.stack(
                list(map(tensors.largest_entry, leaves.flatten_value(value, value_type)))
            )
            sizes = tf.cast(sizes, tf.float64)
            weight = tf.reduce_max(tf.abs(tf.cast(weight, tf.float64)))
            # What is not finite is no error, as it shows in the mean.
            finite = (sizes < np.inf) & (weight < np.inf)
            size = tf.reduce_max(tf.where(finite, sizes, tf.zeros_like(sizes)))
            size = tf.maximum(size, 0)  # An empty tensor's is minus infinity.
            not_zero = (size > 0) & (weight > 0)
            flags = size * weight > _LARGEST, size * weight >= _SMALLEST, not_zero
            return tuple(tf.cast(flag, tf.int32) for flag in flags)

        @tensorflow_computation(value_type, (np.int32,) * 3)
        def check(result: Any, counts: Any) -> Any:
            too_large, large_enough, not_zero = counts
            guards = [
                flat_tracing.require(
                    tf.equal(too_large, 0),
                    f"{subject} is too large for secure_aggregator: an entry is beyond "
                    f"{_LARGEST:g}. Scale {scalable} down, or use robust_aggregator.",
                ),
                flat_tracing.require(
                    (large_enough > 0) | tf.equal(not_zero, 0),
                    f"{subject} is too small for secure_aggregator: no client has an entry that "
                    f"reaches {_SMALLEST:g}. Scale {scalable} up, or use robust_aggregator.",
                ),
            ]
            with tf.control_dependencies(guards):
                return tensors.map_leaves(tf.identity, result, value_type)

        def step(state: Any, *arguments: Any) -> tuple[Any, Any, Any]:
            together: Any = operators.federated_zip(arguments)
            flag = tensorflow_computation(lambda x: survey(*x), together.type_signature.member)
            flags = operators.federated_map(flag, together)
            counts = operators.federated_secure_sum_bitwidth(flags, 1)
            output = inner.next(state, *arguments)
            result = operators.federated_map(check, (output.result, counts))
            return output.state, result, output.measurements

        return build_process(inner.initialize, step, value_type, *weight_type)

    return wrap_factory(mean, create)


def _windowed_sum(value: Any, dtype: tf.DType) -> Any:
    """Each digit is a tensor of its own, highest first, raised by `_HALF` to be positive."""
    value_type = value.type_signature.member
    checks.check_leaves(
        value_type,
        "A secure sum",
        "float32 or float64",
        lambda leaf: leaf.dtype in (np.float32, np.float64),
    )
    places = 4 if dtype == tf.float64 else 3
    units = [_WINDOW_TOP / _HALF / 2.0 ** (_WINDOW_BITS * place) for place in range(places)]

    def split(tensor: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # Scaling by a power of two is exact in the tensor's own dtype, and so is each remainder.
        digits, rest = [], tensor * (1 / units[0])
        for _ in units:
            digit = tf.math.rint(rest)
            digits.append(tf.cast(digit, tf.int64) + _HALF)
            rest = (rest - digit) * 2.0**_WINDOW_BITS
        return tuple(digits)

    @tensorflow_computation(value_type)
    def encode(value: Any) -> Any:
        flat = leaves.flatten_value(value, value_type)
        fit = [tensors.largest_entry(x) <= _WINDOW_TOP for x in flat]
        kept = (tf.where(fits, x, tf.zeros([], dtype)) for fits, x in zip(fit, flat, strict=True))
        return tuple(map(split, kept)), (tf.cast(~tf.stack(fit), tf.int32), tf.constant(1))

    @tensorflow_computation(*encode.type_signature.result)
    def decode(totals: Any, counts: Any) -> Any:
        misfits, clients = counts
        raised, flat = tf.cast(clients, tf.int64) * _HALF, []
        for digits, count in zip(totals, tf.unstack(misfits), strict=True):
            pairs = zip(digits, units, strict=True)
            first, *rest = (tf.cast(digit - raised, tf.float64) * unit for digit, unit in pairs)
            total = tf.cast(sum(rest, first), dtype)
            flat.append(tf.where(count > 0, tf.constant(np.nan, dtype), total))
        return leaves.pack_value(flat, value_type)

    digits, flags = operators.federated_map(encode, value)
    totals = operators.federated_secure_sum_bitwidth(digits, _WINDOW_BITS + 1)
    counts = operators.federated_secure_sum_bitwidth(flags, 1)
    return operators.federated_map(decode, (totals, counts))
