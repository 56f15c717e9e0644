"""TensorFlow arithmetic on a whole structure of tensors: norms and clipping."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import leaves, types
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def map_leaves(fn: Callable[[tf.Tensor], tf.Tensor], value: Any, value_type: types.Type) -> Any:
    """Applies `fn` to each tensor. Unlike `tf.nest`, this knows every container of the language."""
    mapped = [fn(tensor) for tensor in leaves.flatten_value(value, value_type)]
    return leaves.pack_value(mapped, value_type)


def widened(tensor: tf.Tensor) -> tf.Tensor:
    """Casts 16-bit floats, whose sums and squares overflow early, to float32."""
    return tf.cast(tensor, tf.float32) if _is_half(tensor.dtype) else tensor


def widened_type(value_type: types.Type) -> types.Type:
    """The type of a value once each of its tensors is `widened`."""

    def wide(leaf: Any) -> types.Type:
        return types.TensorType(np.float32, leaf.shape) if _is_half(specs.tf_dtype(leaf)) else leaf

    return leaves.map_types(wide, value_type)


def widened_at_clients(value: Any) -> Any:
    """A value at the clients, with each of its tensors `widened`."""
    member = value.type_signature.member
    if widened_type(member) == member:
        return value
    widen = tensorflow_computation(lambda parts: map_leaves(widened, parts, member), member)
    return operators.federated_map(widen, value)


def narrowed(value: Any, value_type: types.Type) -> Any:
    """A value of the `widened_type`, back in `value_type`."""
    leaf_types: list[Any] = leaves.leaf_types(value_type)
    pairs = zip(leaves.flatten_value(value, value_type), leaf_types, strict=True)
    return leaves.pack_value([tf.cast(x, specs.tf_dtype(leaf)) for x, leaf in pairs], value_type)


def _is_half(dtype: tf.DType) -> bool:
    return dtype.is_floating and dtype.size < 4


def global_norm(tensors: Sequence[tf.Tensor], order: float) -> tf.Tensor:
    """The float32 norm, of order 1, 2 or infinity, of all the tensors as one vector.

    It is infinite if any entry is not finite, and never NaN, so that it can be compared.
    """
    parts = [tf.cast(_norm_part(widened(tensor), order), tf.float32) for tensor in tensors]
    stacked = tf.stack([tf.constant(0.0), *parts])
    stacked = tf.where(tf.math.is_nan(stacked), math.inf, stacked)
    if order == math.inf:
        return tf.reduce_max(stacked)
    total = tf.reduce_sum(stacked)
    return tf.sqrt(total) if order == 2 else total


def _norm_part(tensor: tf.Tensor, order: float) -> tf.Tensor:
    if order == 2:
        return 2 * tf.nn.l2_loss(tensor)  # One pass, where square and sum are two.
    return tf.reduce_sum(tf.abs(tensor)) if order == 1 else largest_entry(tensor)


def largest_entry(tensor: tf.Tensor) -> tf.Tensor:
    """The largest absolute entry; NaN if any is."""
    sizes = tf.abs(tensor)
    total = tf.reduce_sum(sizes)
    # Whether a maximum keeps a NaN depends on the device; a sum always does.
    return tf.where(tf.math.is_nan(total), total, tf.reduce_max(sizes))


def exceeds(norm: tf.Tensor, bound: tf.Tensor) -> tf.Tensor:
    """Whether a `global_norm` is out of bounds. An infinite one is, even if the bound is too."""
    return (norm > bound) | tf.math.is_inf(norm)


def clip(value: Any, value_type: types.Type, bound: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """Scales a value down to a Euclidean norm of at most `bound`; also returns its former norm.

    A value whose norm is not finite has no direction to keep, and becomes zeros.
    """
    norm = global_norm(leaves.flatten_value(value, value_type), 2)
    scale = tf.where(norm > bound, bound / norm, 1.0)
    scale = tf.where(tf.math.is_inf(norm), 0.0, scale)

    def scaled(tensor: tf.Tensor) -> tf.Tensor:
        wide = widened(tensor)
        return tf.cast(tf.math.multiply_no_nan(wide, tf.cast(scale, wide.dtype)), tensor.dtype)

    return map_leaves(scaled, value, value_type), norm
