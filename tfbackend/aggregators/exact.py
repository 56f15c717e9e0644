"""Secure sums that need no bounds: each number travels as the digits of a wide fixed-point one."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, tensors
from tfbackend.aggregators.factory import (
    AggregationFactory,
    UnweightedAggregationFactory,
    build_process,
    wrap_factory,
)
from tfbackend.graphs import flat_tracing
from tfbackend.language import leaves, types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.templates.estimation import EstimationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

# Eight such digits span float32. With a bit for the sign, int64 holds the total of 2**27 of them.
_DIGIT_BITS = 35
_BASE = 2**_DIGIT_BITS
_TALLY = 2**28  # One digit counts two kinds of infinity: in ones, and in multiples of this.
_USER = "A secure sum"

# A window has digits for the likely sizes alone. int64 holds the total of 8 million of them.
_WINDOW_BITS = 40
_HALF = 2 ** (_WINDOW_BITS - 1)
_WINDOW_TOP = 2.0**47
# Three digits end at 2**-72, so a number between these two keeps all the bits of a float32.
_SMALLEST, _LARGEST = 1e-14, 1e14


class ExactSecureSumFactory(UnweightedAggregationFactory):
    """Sums securely, with no quantization. NaN and infinity add up as in a plain sum.

    The state and the measurements are those of a `SecureSumFactory` with the nominal bounds, so
    this can take its place in a stored run. A threshold is cut to the dtype's limits.

    Args:
      nominal: The lower and the upper threshold to report, or a process that estimates the upper
        one from each client's largest absolute entry.
      clips: Whether the lower and the upper of two numbers also clip. By default neither does.
      names: What an error calls each tensor. By default its path.
    """

    def __init__(
        self,
        nominal: tuple[float, float] | EstimationProcess = (-math.inf, math.inf),
        clips: tuple[bool, bool] = (False, False),
        names: Sequence[str] = (),
    ) -> None:
        self._nominal, self._clips, self._names = nominal, clips, names

    def create(self, value_type: types.Type) -> AggregationProcess:
        dtype = tf.as_dtype(checks.check_one_dtype(value_type, _USER))
        checks.check_leaves(value_type, _USER, "integers or floats", _is_number)
        names = self._names or leaves.leaf_paths(value_type)
        nominal = self._nominal
        if isinstance(nominal, EstimationProcess):
            checks.check_floats(value_type, "A secure sum with an estimated bound")

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            above = below = operators.federated_value(0, SERVER)
            if isinstance(nominal, EstimationProcess):
                state, (lower, upper) = _follow(nominal, state, value, dtype)
            else:
                bounds = _within_dtype(*nominal, dtype, names)
                lower, upper = operators.federated_value(bounds, SERVER)
                if any(self._clips):
                    value, (below, above) = _clip(value, bounds, self._clips)
            measurements = OrderedDict(
                secure_upper_clipped_count=above,
                secure_lower_clipped_count=below,
                secure_upper_threshold=upper,
                secure_lower_threshold=lower,
            )
            return state, self._sum(value, dtype, names), measurements

        start = nominal.initialize if isinstance(nominal, EstimationProcess) else lambda: ()
        return build_process(start, step, value_type)

    def _sum(self, value: Any, dtype: tf.DType, names: Sequence[str]) -> Any:
        return _exact_sum(value, dtype, names)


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
            sizes = tf.stack(_sizes(leaves.flatten_value(value, value_type)))
            sizes = tf.cast(sizes, tf.float64)
            weight = tf.reduce_max(tf.abs(tf.cast(weight, tf.float64)))
            # What is not finite is no error, as it shows in the mean.
            finite = (sizes < np.inf) & (weight < np.inf)
            size = _largest(tf.where(finite, sizes, tf.zeros_like(sizes)))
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


def _follow(
    estimator: EstimationProcess, state: Any, value: Any, dtype: tf.DType
) -> tuple[Any, Any]:
    """The estimator's next state, and this round's two thresholds."""
    value_type = value.type_signature.member

    @tensorflow_computation(value_type)
    def size(value: Any) -> tf.Tensor:
        return tf.cast(_largest(_sizes(leaves.flatten_value(value, value_type))), tf.float32)

    both = tensorflow_computation(lambda x: (tf.cast(-x, dtype), tf.cast(x, dtype)), np.float32)
    thresholds = operators.federated_map(both, estimator.report(state))
    return estimator.next(state, operators.federated_map(size, value)), thresholds


def _sizes(flat: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Each tensor's largest absolute entry, which is infinite if one is NaN."""
    sizes = []
    for size in map(tf.abs, flat):
        # A sum keeps a NaN on every device, and a maximum may not.
        has_nan = tf.math.is_nan(tf.reduce_sum(size))
        sizes.append(tf.where(has_nan, tf.constant(np.inf, size.dtype), tf.reduce_max(size)))
    return sizes


def _largest(sizes: Sequence[tf.Tensor] | tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.reduce_max(sizes), 0)  # An empty tensor's size is minus infinity.


def _within_dtype(
    lower: float, upper: float, dtype: tf.DType, names: Sequence[str]
) -> tuple[Any, Any]:
    number = float if dtype.is_floating else int
    least, most = max(lower, number(dtype.min)), min(upper, number(dtype.max))
    if not least <= most:
        raise ValueError(
            f"No {dtype.name} lies from {lower} to {upper}, the range of "
            f"{', '.join(names) or 'the value'}. Change the range, or widen the dtype."
        )
    return dtype.as_numpy_dtype(least), dtype.as_numpy_dtype(most)


def _clip(value: Any, bounds: tuple[Any, Any], clips: tuple[bool, bool]) -> tuple[Any, Any]:
    """The clipped value, and the numbers of clients below and above the bounds."""
    value_type = value.type_signature.member

    @tensorflow_computation(value_type)
    def clip(value: Any) -> Any:
        flat, counts = leaves.flatten_value(value, value_type), []
        for bound, applies, is_beyond in zip(bounds, clips, (tf.less, tf.greater), strict=True):
            beyond = [is_beyond(x, bound) & applies for x in flat]
            flat = [tf.where(out, bound, x) for out, x in zip(beyond, flat, strict=True)]
            counts.append(tf.cast(tf.reduce_any(list(map(tf.reduce_any, beyond))), tf.int32))
        return leaves.pack_value(flat, value_type), tuple(counts)

    value, clipped = operators.federated_map(clip, value)
    return value, operators.federated_secure_sum_bitwidth(clipped, 1)


def _windowed_sum(value: Any, dtype: tf.DType) -> Any:
    """Each digit is a tensor of its own, highest first, raised by `_HALF` to be positive."""
    value_type = value.type_signature.member
    checks.check_leaves(
        value_type, _USER, "float32 or float64", lambda leaf: leaf.dtype in (np.float32, np.float64)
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
        fit = [size <= _WINDOW_TOP for size in _sizes(flat)]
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


def _is_number(leaf: types.TensorType) -> bool:
    return checks.is_float(leaf.dtype) or checks.is_integer(leaf.dtype)


def _exact_sum(value: Any, dtype: tf.DType, names: Sequence[str]) -> Any:
    """A tensor's digits lie along a new first axis, raised by `_BASE` to be positive."""
    value_type = value.type_signature.member
    checks.check_leaves(value_type, _USER, "tensors of a known rank", lambda x: x.shape is not None)
    digits = _FloatDigits(dtype) if dtype.is_floating else _IntegerDigits(dtype)

    @tensorflow_computation(value_type)
    def encode(value: Any) -> Any:
        return tuple(digits.split(x) + _BASE for x in leaves.flatten_value(value, value_type))

    @tensorflow_computation(encode.type_signature.result, np.int32)
    def decode(totals: Any, clients: tf.Tensor) -> Any:
        raised = tf.cast(clients, tf.int64) * _BASE
        pairs = zip(totals, names, strict=True)
        return leaves.pack_value([digits.join(x - raised, name) for x, name in pairs], value_type)

    uploads = operators.federated_map(encode, value)
    totals = operators.federated_secure_sum_bitwidth(uploads, _DIGIT_BITS + 1)
    clients = operators.federated_secure_sum_bitwidth(operators.federated_value(1, CLIENTS), 1)
    return operators.federated_map(decode, (totals, clients))


class _FloatDigits:
    """Digits over a dtype's whole range, lowest first, and a last one for what is not finite."""

    def __init__(self, dtype: tf.DType) -> None:
        self._dtype = dtype
        limits = np.finfo(np.float64 if dtype == tf.float64 else np.float32)
        # The units are float64, and TensorFlow takes a subnormal one for zero.
        lowest = max(limits.minexp - limits.nmant, np.finfo(np.float64).minexp)
        self._units = np.ldexp(1.0, np.arange(lowest, limits.maxexp, _DIGIT_BITS))

    def _units_for(self, rank: int) -> np.ndarray:
        return self._units.reshape([-1] + [1] * rank)

    def split(self, tensor: tf.Tensor) -> tf.Tensor:
        number = tf.cast(tensor, tf.float64)
        # Scaling by a power of two is exact, and so is each step after it.
        whole = tf.floor(tf.abs(number) * (1 / self._units_for(tensor.shape.rank)))
        digits = (whole - tf.floor(whole * (1 / _BASE)) * _BASE) * tf.sign(number)
        # A digit is NaN if the number is not finite, or is too large to have a digit that low.
        digits = tf.where(tf.math.is_nan(digits), tf.zeros([], tf.float64), digits)
        # NaN counts as both infinities, whose sum it is.
        rises, falls = (
            tf.cast(~within, tf.int64) for within in (number < np.inf, number > -np.inf)
        )
        return tf.concat([tf.cast(digits, tf.int64), [rises + falls * _TALLY]], axis=0)

    def join(self, totals: tf.Tensor, name: str) -> tf.Tensor:
        digits, tally = totals[:-1], totals[-1]
        total = tf.reduce_sum(tf.cast(digits, tf.float64) * self._units_for(tally.shape.rank), 0)
        infinity = tf.constant(np.inf, tf.float64)
        total = tf.where(tally % _TALLY > 0, infinity, total)
        total = tf.where(tally >= _TALLY, total - infinity, total)
        return tf.cast(total, self._dtype)


class _IntegerDigits:
    """One digit for an integer of up to 32 bits, and two for one of 64."""

    def __init__(self, dtype: tf.DType) -> None:
        self._dtype = dtype

    def split(self, tensor: tf.Tensor) -> tf.Tensor:
        digits = [tensor % _BASE, tensor // _BASE] if self._dtype.size == 8 else [tensor]
        return tf.cast(tf.stack(digits), tf.int64)

    def join(self, totals: tf.Tensor, name: str) -> tf.Tensor:
        dtype = self._dtype
        total, top, unit = totals[0], totals[0], 1
        if dtype.size == 8:
            top, unit = totals[1] + totals[0] // _BASE, _BASE
            total = top * _BASE + totals[0] % _BASE  # A uint64 may wrap here, and back in the cast.
        fits = tf.reduce_all((top >= dtype.min // unit) & (top <= dtype.max // unit))
        message = (
            f"The secure sum of {name or 'the value'} does not fit {dtype.name}. Give it a wider "
            "dtype, such as float64."
        )
        with tf.control_dependencies([flat_tracing.require(fits, message)]):
            return tf.identity(tf.cast(total, dtype))
