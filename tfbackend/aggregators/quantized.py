"""Secure sums of numbers within bounds, which travel as non-negative integers."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.language import leaves, types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation
from tfbackend.tracing.value import Value

QUANTIZED_BITS = 32
_QUANTIZED_DTYPES = tuple(map(np.dtype, (np.int32, np.int64, np.float32, np.float64)))


def secure_quantized_sum(client_value: Any, lower_bound: Any, upper_bound: Any) -> Any:
    """Clips each entry to the bounds, quantizes it to 32 bits, and sums securely.

    Integers are exact while the bounds are less than 2**32 apart, and a total that does not fit
    its dtype is an error. A float is off by at most `(upper_bound - lower_bound) / 2**33` for
    each client, and NaN counts as 0.

    Args:
      client_value: Tensors of int32, int64, float32 or float64, at the clients.
      lower_bound: A constant or a value at the server, of the value's dtype: one scalar for all
        tensors, or a structure like the value's with a bound for each.
      upper_bound: Like `lower_bound`, and not below it.

    Returns:
      The sum at the server, in the type of a client's value.
    """
    value_type = checks.client_member(client_value, "secure_quantized_sum")
    check_quantizable(value_type, "secure_quantized_sum")
    if isinstance(lower_bound, Value) != isinstance(upper_bound, Value):
        raise TypeError("lower_bound and upper_bound must both be constants, or both at SERVER.")
    if not isinstance(lower_bound, Value):
        lower_bound = operators.federated_value(lower_bound, SERVER)
        upper_bound = operators.federated_value(upper_bound, SERVER)
    _check_bounds(lower_bound.type_signature, upper_bound.type_signature, value_type)
    return bounded_secure_sum(client_value, lower_bound, upper_bound, QUANTIZED_BITS)


def check_quantizable(value_type: types.Type, user: str) -> None:
    """Refuses a type with a leaf that is not of a 32-bit or 64-bit signed dtype."""
    wanted = "int32, int64, float32 and float64 tensors"
    checks.check_leaves(value_type, user, wanted, lambda leaf: leaf.dtype in _QUANTIZED_DTYPES)


def _check_bounds(lower: types.Type, upper: types.Type, value_type: types.Type) -> None:
    if not lower.is_equivalent_to(upper):
        raise TypeError(f"lower_bound is {lower} but upper_bound is {upper}; give them one type.")
    if not types.is_placed_at(lower, SERVER):
        raise TypeError(f"The bounds must be constants or values at SERVER; got {lower}.")
    bounds = [leaf.dtype for leaf in checks.tensor_leaves(lower.member, "secure_quantized_sum")]
    dtypes = [leaf.dtype for leaf in checks.tensor_leaves(value_type, "secure_quantized_sum")]
    if isinstance(lower.member, types.TensorType):
        fits = all(dtype == bounds[0] for dtype in dtypes)
    else:
        fits = bounds == dtypes and leaves.leaf_paths(lower.member) == leaves.leaf_paths(value_type)
    if not fits:
        raise TypeError(
            f"Bounds of type {lower.member} do not fit values of type {value_type}. Give one "
            "scalar of the values' dtype, such as np.float64(1), or a bound for each tensor."
        )


def bounded_secure_sum(value: Any, lower: Any, upper: Any, bits: int) -> Any:
    """Sums a client value, clipped to two bounds at the server, as integers of `bits` bits."""
    value_type, bound_type = value.type_signature.member, lower.type_signature.member
    dtypes = [tf.as_dtype(leaf.dtype) for leaf in checks.tensor_leaves(value_type, "A secure sum")]

    def grids(bounds: Any) -> list[_Grid]:
        lowers, uppers = (leaves.flatten_value(bound, bound_type) for bound in bounds)
        if isinstance(bound_type, types.TensorType):
            lowers, uppers = lowers * len(dtypes), uppers * len(dtypes)
        return [
            (_FloatGrid if dtype.is_floating else _IntegerGrid)(low, high, 2**bits - 1, dtype)
            for low, high, dtype in zip(lowers, uppers, dtypes, strict=True)
        ]

    @tensorflow_computation(bound_type, bound_type)
    def in_order(lower: Any, upper: Any) -> Any:
        lowers, uppers = (leaves.flatten_value(bound, bound_type) for bound in (lower, upper))
        message = "The lower bound of a secure sum is above its upper bound."
        ordered = [tf.reduce_all(low <= high) for low, high in zip(lowers, uppers, strict=True)]
        with tf.control_dependencies([tf.Assert(tf.reduce_all(ordered), [message])]):
            return tuple(
                leaves.pack_value([tf.identity(x) for x in side], bound_type)
                for side in (lowers, uppers)
            )

    bounds = operators.federated_map(in_order, (lower, upper))
    bounds_type = in_order.type_signature.result

    @tensorflow_computation(value_type, bounds_type)
    def encode(value: Any, bounds: Any) -> Any:
        pairs = zip(grids(bounds), leaves.flatten_value(value, value_type), strict=True)
        return tuple(grid.encode(tensor) for grid, tensor in pairs)

    @tensorflow_computation(encode.type_signature.result, np.int32, bounds_type)
    def decode(totals: Any, clients: tf.Tensor, bounds: Any) -> Any:
        pairs = zip(grids(bounds), totals, strict=True)
        return leaves.pack_value([grid.decode(total, clients) for grid, total in pairs], value_type)

    levels = operators.federated_map(encode, (value, operators.federated_broadcast(bounds)))
    totals = operators.federated_secure_sum_bitwidth(levels, bits)
    clients = operators.federated_secure_sum_bitwidth(operators.federated_value(1, CLIENTS), 1)
    return operators.federated_map(decode, (totals, clients, bounds))


class _IntegerGrid:
    """Levels 0 to `top` that count up from the lower bound, in steps of 1 if that is enough."""

    def __init__(self, lower: tf.Tensor, upper: tf.Tensor, top: int, dtype: tf.DType) -> None:
        self._lower, self._upper = tf.cast(lower, tf.int64), tf.cast(upper, tf.int64)
        self._dtype = dtype
        self._step = self._distance(self._upper) // (top + 1) + 1

    def _distance(self, number: tf.Tensor) -> tf.Tensor:
        """How far above the lower bound. Unsigned, as two int64 can be 2**64 - 1 apart."""
        return tf.bitcast(number, tf.uint64) - tf.bitcast(self._lower, tf.uint64)

    def encode(self, tensor: tf.Tensor) -> tf.Tensor:
        # The bounds fit the tensor's dtype, and whatever lies between them fits int64.
        lower, upper = tf.cast(self._lower, self._dtype), tf.cast(self._upper, self._dtype)
        clipped = tf.cast(tf.maximum(tf.minimum(tensor, upper), lower), tf.int64)
        return tf.cast(self._distance(clipped) // self._step, tf.int64)

    def decode(self, levels: tf.Tensor, clients: tf.Tensor) -> tf.Tensor:
        def total_as(dtype: tf.DType) -> tf.Tensor:
            parts = (levels, self._step, clients, self._lower)
            count, step, summands, lower = (tf.cast(part, dtype) for part in parts)
            return count * step + summands * lower

        # In int64 the total is exact unless it wrapped, and float64 is close enough to tell.
        exact = total_as(tf.int64)
        total = tf.cast(exact, self._dtype)
        unwrapped = tf.abs(tf.cast(total, tf.float64) - total_as(tf.float64)) < 2.0**62
        fits = tf.reduce_all(unwrapped & tf.equal(tf.cast(total, tf.int64), exact))
        message = f"The total of a secure sum does not fit {self._dtype.name}; use a wider dtype."
        with tf.control_dependencies([tf.Assert(fits, [message])]):
            return tf.identity(total)


class _FloatGrid:
    """Levels 0 to `top` that span the bounds, at multiples of a step so that zero stays exact."""

    def __init__(self, lower: tf.Tensor, upper: tf.Tensor, top: int, dtype: tf.DType) -> None:
        self._lower, self._upper = tf.cast(lower, tf.float64), tf.cast(upper, tf.float64)
        self._top, self._dtype = top, dtype
        self._step = (self._upper - self._lower) / top
        self._first = self._nearest(self._lower)

    def _nearest(self, number: tf.Tensor) -> tf.Tensor:
        return tf.round(tf.math.divide_no_nan(number, self._step))

    def encode(self, tensor: tf.Tensor) -> tf.Tensor:
        number = tf.cast(tensor, tf.float64)
        number = tf.where(tf.math.is_nan(number), tf.zeros([], tf.float64), number)
        level = self._nearest(tf.clip_by_value(number, self._lower, self._upper)) - self._first
        return tf.cast(tf.clip_by_value(level, 0, self._top), tf.int64)

    def decode(self, levels: tf.Tensor, clients: tf.Tensor) -> tf.Tensor:
        summands = tf.cast(clients, tf.float64)
        total = (tf.cast(levels, tf.float64) + summands * self._first) * self._step
        return tf.cast(tf.where(self._step > 0, total, summands * self._lower), self._dtype)


_Grid = _IntegerGrid | _FloatGrid
