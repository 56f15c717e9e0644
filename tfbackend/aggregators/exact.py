"""Secure sums that need no bounds: each number travels as the digits of a wide fixed-point one."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, tensors
from tfbackend.aggregators.factory import (
    UnweightedAggregationFactory,
    build_process,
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


def _follow(
    estimator: EstimationProcess, state: Any, value: Any, dtype: tf.DType
) -> tuple[Any, Any]:
    """The estimator's next state, and this round's two thresholds."""
    value_type = value.type_signature.member

    @tensorflow_computation(value_type)
    def size(value: Any) -> tf.Tensor:
        return tensors.global_norm(leaves.flatten_value(value, value_type), math.inf)

    both = tensorflow_computation(lambda x: (tf.cast(-x, dtype), tf.cast(x, dtype)), np.float32)
    thresholds = operators.federated_map(both, estimator.report(state))
    return estimator.next(state, operators.federated_map(size, value)), thresholds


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
