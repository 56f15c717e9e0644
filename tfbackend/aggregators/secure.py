"""Factories for secure sums. Their inputs are range-checked, then summed in the clear."""

import math
import numbers
from collections import OrderedDict
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, quantized
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.aggregators.tensors import map_leaves
from tfbackend.language import leaves, types
from tfbackend.language.placements import SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.templates.estimation import EstimationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_MAX_BITS = 62


class SecureModularSumFactory(UnweightedAggregationFactory):
    """Sums integers securely, with wrap-around. It has no state and no measurements.

    Args:
      modulus: Results lie from 0 to `modulus - 1`.
      symmetric_range: Whether they lie from `-(modulus - 1)` to `modulus - 1` instead, which is
        a sum modulo `2 * modulus - 1`.
    """

    def __init__(self, modulus: int, symmetric_range: bool = False) -> None:
        self._modulus = checks.count(modulus, "modulus")
        if not isinstance(symmetric_range, bool):
            raise TypeError(f"symmetric_range must be True or False; got {symmetric_range!r}.")
        self._symmetric = symmetric_range

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.check_integers(value_type, "SecureModularSumFactory")
        period = 2 * self._modulus - 1 if self._symmetric else self._modulus
        least = 1 - self._modulus if self._symmetric else 0
        checks.check_leaves(
            value_type,
            "SecureModularSumFactory",
            f"dtypes that hold {least} and {period}",
            lambda leaf: _holds(leaf.dtype, least, period),
        )

        def centre(total: Any) -> Any:
            return map_leaves(
                lambda x: tf.where(x >= self._modulus, x - period, x), total, value_type
            )

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            total = operators.federated_secure_modular_sum(value, period)
            if self._symmetric:
                total = operators.federated_map(tensorflow_computation(centre, value_type), total)
            return state, total, ()

        return build_process(lambda: (), step, value_type)


class SecureSumFactory(UnweightedAggregationFactory):
    """Clips every entry to two bounds and sums securely.

    Integer bounds are for integer values, which are summed exactly. Float bounds and estimation
    processes are for float values, which go through `secure_quantized_sum`. The measurements are
    `secure_upper_clipped_count` and `secure_lower_clipped_count`, the numbers of clients with an
    entry beyond each bound, and `secure_upper_threshold` and `secure_lower_threshold`.

    Args:
      upper_bound_threshold: A number, or a process that estimates it from each client's largest
        entry (the largest in absolute value, if there is no lower bound).
      lower_bound_threshold: Of the same kind; a process sees each client's smallest entry. By
        default the negative of the upper bound.
    """

    def __init__(
        self,
        upper_bound_threshold: float | EstimationProcess,
        lower_bound_threshold: float | EstimationProcess | None = None,
    ) -> None:
        upper, lower = upper_bound_threshold, lower_bound_threshold
        kind = _kind(upper, "upper_bound_threshold")
        if lower is not None and _kind(lower, "lower_bound_threshold") is not kind:
            raise TypeError(
                "The bounds must be two integers, two floats or two estimation processes; got "
                f"{upper!r} and {lower!r}."
            )
        self._bounds: _FixedBounds | _SymmetricBounds | _SeparateBounds
        if not isinstance(upper, EstimationProcess):
            self._bounds = _FixedBounds(-kind(upper) if lower is None else kind(lower), kind(upper))
        elif isinstance(lower, EstimationProcess):
            self._bounds = _SeparateBounds(lower, upper)
        else:
            self._bounds = _SymmetricBounds(upper)

    def create(self, value_type: types.Type) -> AggregationProcess:
        dtype = checks.check_one_dtype(value_type, "SecureSumFactory")
        bounds = self._bounds
        if isinstance(bounds, _FixedBounds) and isinstance(bounds.upper, int):
            bits = bounds.exact_bits(value_type, dtype)
        else:
            checks.check_floats(value_type, "SecureSumFactory with bounds that are not integers")
            quantized.check_quantizable(value_type, "SecureSumFactory")
            bits = quantized.QUANTIZED_BITS

        @tensorflow_computation(value_type, dtype, dtype)
        def survey(value: Any, lower: tf.Tensor, upper: tf.Tensor) -> Any:
            tensors = leaves.flatten_value(value, value_type)
            least = tf.reduce_min([tf.reduce_min(_without_nan(x, 0)) for x in tensors])
            most = tf.reduce_max([tf.reduce_max(_without_nan(x, math.inf)) for x in tensors])
            return (
                (tf.cast(least, tf.float32), tf.cast(most, tf.float32)),
                (tf.cast(least < lower, tf.int32), tf.cast(most > upper, tf.int32)),
            )

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            lower, upper = bounds.report(state, dtype)
            (least, most), clipped = operators.federated_map(
                survey, (value, *map(operators.federated_broadcast, (lower, upper)))
            )
            below, above = operators.federated_secure_sum_bitwidth(clipped, 1)
            measurements = OrderedDict(
                secure_upper_clipped_count=above,
                secure_lower_clipped_count=below,
                secure_upper_threshold=upper,
                secure_lower_threshold=lower,
            )
            total = quantized.bounded_secure_sum(value, lower, upper, bits)
            return bounds.advance(state, least, most), total, measurements

        return build_process(bounds.start, step, value_type)


class _FixedBounds:
    """Two constants."""

    def __init__(self, lower: float, upper: float) -> None:
        if not -math.inf < lower < upper < math.inf:
            raise ValueError(
                f"The bounds must be finite, with the lower below the upper; got {lower} and "
                f"{upper}. Without a lower bound, the upper one must be positive."
            )
        self.lower, self.upper = lower, upper

    def exact_bits(self, value_type: types.Type, dtype: np.dtype) -> int:
        """The bits that tell apart all integers within the bounds, which must suit the type."""
        checks.check_integers(value_type, "SecureSumFactory with integer bounds")
        bits = int(self.upper - self.lower).bit_length()
        if bits > _MAX_BITS or not all(
            _holds(holder, self.lower, self.upper) for holder in (dtype, np.dtype(np.int64))
        ):
            raise ValueError(
                f"The bounds {self.lower} and {self.upper} must fit {dtype.name} and int64, and "
                f"be less than 2**{_MAX_BITS} apart. Narrow them, or widen the dtype."
            )
        return bits

    def start(self) -> Any:
        return ()

    def report(self, state: Any, dtype: np.dtype) -> Any:
        return operators.federated_value((dtype.type(self.lower), dtype.type(self.upper)), SERVER)

    def advance(self, state: Any, least: Any, most: Any) -> Any:
        return state


class _SymmetricBounds:
    """An estimate and its negative."""

    def __init__(self, estimator: EstimationProcess) -> None:
        self._estimator = estimator

    def start(self) -> Any:
        return self._estimator.initialize()

    def report(self, state: Any, dtype: np.dtype) -> Any:
        both = tensorflow_computation(lambda x: (tf.cast(-x, dtype), tf.cast(x, dtype)), np.float32)
        return operators.federated_map(both, self._estimator.report(state))

    def advance(self, state: Any, least: Any, most: Any) -> Any:
        size = tensorflow_computation(lambda a, b: tf.maximum(-a, b), np.float32, np.float32)
        return self._estimator.next(state, operators.federated_map(size, (least, most)))


class _SeparateBounds:
    """Two estimates. The state holds the upper one first."""

    def __init__(self, lower: EstimationProcess, upper: EstimationProcess) -> None:
        self._lower, self._upper = lower, upper

    def start(self) -> Any:
        return self._upper.initialize(), self._lower.initialize()

    def report(self, state: Any, dtype: np.dtype) -> Any:
        cast = tensorflow_computation(lambda x: tf.cast(x, dtype), np.float32)
        estimates = self._lower.report(state[1]), self._upper.report(state[0])
        return [operators.federated_map(cast, estimate) for estimate in estimates]

    def advance(self, state: Any, least: Any, most: Any) -> Any:
        return self._upper.next(state[0], most), self._lower.next(state[1], least)


def _kind(bound: object, name: str) -> type:
    """Checks a bound, and says whether it is an int, a float or an EstimationProcess."""
    if isinstance(bound, EstimationProcess):
        checks.check_estimator(bound, name)
        return EstimationProcess
    checks.number(bound, f"{name}, unless it is an EstimationProcess,")
    return int if isinstance(bound, numbers.Integral) else float


def _holds(dtype: np.dtype, least: float, most: float) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= least and most <= limits.max


def _without_nan(tensor: tf.Tensor, replacement: float) -> tf.Tensor:
    if not tensor.dtype.is_floating:
        return tensor
    return tf.where(tf.math.is_nan(tensor), tf.constant(replacement, tensor.dtype), tensor)
