"""Secure sums as folds. They are summed in the clear, under a secure protocol's rules on range."""

from __future__ import annotations

import abc
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.compiler import aggregations, local_steps, plan
from tfbackend.compiler.aggregations import Tensors
from tfbackend.graphs import flat_tracing, specs
from tfbackend.language import placements, types


class _SecureSum(aggregations.TracedFold):
    """A sum of integers. It accumulates a count, then a wide total and a note for each leaf."""

    def __init__(self, step: plan.Aggregate, note_types: list[types.TensorType]) -> None:
        super().__init__(step)
        count, value_types = len(step.values), [var.type for var in step.values]
        self.upload = local_steps.apply(
            lambda tensors: self._checked(tensors[:count], tensors[count:]),
            [*step.values, *step.settings],
            value_types,
            placements.CLIENTS,
        )
        self._result_types: list[Any] = [var.type for var in step.outputs]
        self._total_types = [_wide_type(leaf) for leaf in self._result_types]
        self.accumulator_types = [types.TensorType(np.int64), *self._total_types, *note_types]

    @abc.abstractmethod
    def _checked(self, values: Tensors, bounds: Tensors) -> Tensors:
        """What a client uploads: its values, checked against the bounds or reduced by them."""

    def _parts(self, accumulator: Tensors) -> tuple[tf.Tensor, Tensors, Tensors]:
        size = len(self._total_types)
        return accumulator[0], accumulator[1 : 1 + size], accumulator[1 + size :]

    def _empty(self, notes: Tensors) -> Tensors:
        totals = [
            tf.zeros([size or 0 for size in leaf.shape or ()], specs.tf_dtype(leaf))
            for leaf in self._total_types
        ]
        return [tf.zeros([], tf.int64), *totals, *notes]

    def _of_one(self, accumulator: Tensors, upload: Tensors) -> Tensors:
        _, _, notes = self._parts(accumulator)
        return [tf.ones([], tf.int64), *map(_wide, upload), *notes]

    def _narrowed(self, totals: Tensors) -> Tensors:
        return list(map(tf.cast, totals, map(specs.tf_dtype, self._result_types)))


class BoundedSum(_SecureSum):
    """A sum of values from 0 to a bound. Each note says whether a total has overflowed."""

    def __init__(self, step: plan.Aggregate) -> None:
        super().__init__(step, [types.TensorType(np.bool_)] * len(step.values))

    def _checked(self, values: Tensors, bounds: Tensors) -> Tensors:
        return list(map(_in_range, values, bounds))

    def _zero(self, settings: Tensors) -> Tensors:
        return self._empty([tf.constant(False)] * len(self._total_types))

    def _merge(self, left: Tensors, right: Tensors) -> Tensors:
        (count, totals, notes), (other_count, others, other_notes) = map(self._parts, (left, right))
        sums, wrapped = [], []
        for index, leaf in enumerate(self._total_types):
            pair = (leaf, totals[index], others[index], count, other_count)
            sums.append(aggregations.combine_leaf(tf.add, *pair))
            # Neither term is negative, so a sum that has wrapped is below both, or negative.
            if leaf.dtype == np.uint64:
                wraps = tf.reduce_any(sums[-1] < aggregations.combine_leaf(tf.minimum, *pair))
            else:
                wraps = tf.reduce_min(sums[-1]) < 0
            wrapped.append(notes[index] | other_notes[index] | wraps)
        return [count + other_count, *sums, *wrapped]

    def _report(self, accumulator: Tensors) -> Tensors:
        _, totals, notes = self._parts(accumulator)
        for leaf, total, wrapped in zip(self._result_types, totals, notes, strict=True):
            dtype = specs.tf_dtype(leaf)
            fits = ~wrapped & tf.reduce_all(total <= tf.constant(dtype.max, total.dtype))
            advice = "Use a wider dtype, a lower bound or fewer clients."
            flat_tracing.require(
                fits, f"The total of a secure sum does not fit in {dtype.name}. {advice}"
            )
        return self._narrowed(totals)


class BitwidthSum(BoundedSum):
    """A `BoundedSum` whose bounds are given in bits."""

    def _checked(self, values: Tensors, bounds: Tensors) -> Tensors:
        return super()._checked(values, list(map(_largest_with_bits, bounds, values)))


class ModularSum(_SecureSum):
    """A sum modulo a number. Each note is a leaf's modulus."""

    def __init__(self, step: plan.Aggregate) -> None:
        pairs: Any = zip(step.values, step.settings, strict=True)
        super().__init__(
            step, [types.TensorType(_wide_type(v.type).dtype, m.type.shape) for v, m in pairs]
        )

    def _checked(self, values: Tensors, bounds: Tensors) -> Tensors:
        return list(map(_reduced, values, bounds))

    def _zero(self, settings: Tensors) -> Tensors:
        return self._empty(list(map(tf.cast, settings, map(specs.tf_dtype, self._total_types))))

    def _merge(self, left: Tensors, right: Tensors) -> Tensors:
        (count, totals, moduli), (other_count, others, _) = map(self._parts, (left, right))

        def add(leaf: types.TensorType, a: tf.Tensor, b: tf.Tensor, modulus: tf.Tensor) -> Any:
            def add_modulo(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
                room = modulus - b  # Comparing with this cannot overflow, as a + b might.
                return tf.where(a >= room, a - room, a + b)

            return aggregations.combine_leaf(add_modulo, leaf, a, b, count, other_count)

        return [count + other_count, *map(add, self._total_types, totals, others, moduli), *moduli]

    def _report(self, accumulator: Tensors) -> Tensors:
        return self._narrowed(self._parts(accumulator)[1])


def _wide_type(leaf: types.TensorType) -> types.TensorType:
    return leaf if leaf.dtype == np.uint64 else types.TensorType(np.int64, leaf.shape)


def _wide(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.dtype == tf.uint64 else tf.cast(tensor, tf.int64)


def _largest_with_bits(bits: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    dtype = _wide(value).dtype
    all_bits = 64 if dtype == tf.uint64 else 63
    bits = tf.cast(bits, tf.int64)
    spare = tf.cast(all_bits - tf.clip_by_value(bits, 1, all_bits), dtype)
    largest = tf.bitwise.right_shift(tf.constant(dtype.max, dtype), spare)
    return tf.where(bits > 0, largest, tf.zeros_like(largest))


def _in_range(value: tf.Tensor, largest: tf.Tensor) -> tf.Tensor:
    wide = _wide(value)
    # The extremes answer for one bound, with no temporaries as large as the value.
    least, most = tf.reduce_min(wide), tf.reduce_max(wide) if largest.shape.rank == 0 else wide
    outside = (least < 0) | (most > tf.cast(largest, wide.dtype))
    message = ["A value of a secure sum must be from 0 to", largest, "but a client gave", value]
    flat_tracing.require(~tf.reduce_any(outside), *message)
    return value


def _reduced(value: tf.Tensor, modulus: tf.Tensor) -> tf.Tensor:
    wide = _wide(value)
    modulus = tf.cast(modulus, wide.dtype)
    fits = (modulus > 0) & (modulus - 1 <= tf.constant(value.dtype.max, wide.dtype))
    message = [f"A modulus must be positive and fit in {value.dtype.name}, but it is", modulus]
    with tf.control_dependencies([flat_tracing.require(tf.reduce_all(fits), *message)]):
        return tf.cast(tf.math.floormod(wide, modulus), value.dtype)
