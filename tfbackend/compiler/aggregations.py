"""Each aggregating operator as a fold: zero, accumulate, merge and report."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.compiler import local_steps, plan, totals
from tfbackend.graphs import flat_tracing, specs
from tfbackend.language import dtypes, leaves, placements, types

Vars = Sequence[plan.Var]
Tensors = Sequence[tf.Tensor]

_COUNT = types.TensorType(np.int64)


class Fold(abc.ABC):
    """Adds to a plan the steps of one aggregation. Each method is called once for each graph.

    Attributes:
        upload: What each client contributes.
        accumulator_types: The leaves of the accumulator. Whatever the later methods need from
            the server travels in it, so that a merge needs nothing but two accumulators.
    """

    upload: Vars
    accumulator_types: Sequence[types.Type]

    def __init__(self, step: plan.Aggregate) -> None:
        self.step = step

    @abc.abstractmethod
    def zero(self) -> Vars: ...

    @abc.abstractmethod
    def accumulate(self, accumulator: Vars, upload: Vars) -> Vars: ...

    @abc.abstractmethod
    def merge(self, left: Vars, right: Vars) -> Vars: ...

    @abc.abstractmethod
    def report(self, accumulator: Vars) -> Vars: ...


class TracedFold(Fold):
    """A fold given by TensorFlow code, in which accumulating merges in an accumulator of one."""

    @abc.abstractmethod
    def _zero(self, settings: Tensors) -> Tensors: ...

    @abc.abstractmethod
    def _of_one(self, accumulator: Tensors, upload: Tensors) -> Tensors: ...

    @abc.abstractmethod
    def _merge(self, left: Tensors, right: Tensors) -> Tensors: ...

    @abc.abstractmethod
    def _report(self, accumulator: Tensors) -> Tensors: ...

    def zero(self) -> Vars:
        return self._step(self._zero, self.step.settings)

    def accumulate(self, accumulator: Vars, upload: Vars) -> Vars:
        size = len(accumulator)
        return self._step(
            lambda t: self._merge(t[:size], self._of_one(t[:size], t[size:])),
            [*accumulator, *upload],
        )

    def merge(self, left: Vars, right: Vars) -> Vars:
        return self._step(lambda t: self._merge(t[: len(left)], t[len(left) :]), [*left, *right])

    def report(self, accumulator: Vars) -> Vars:
        result_types = [var.type for var in self.step.outputs]
        return local_steps.apply(self._report, accumulator, result_types, placements.SERVER)

    def _step(self, fn: flat_tracing.FlatFunction, arguments: Vars) -> Vars:
        return local_steps.apply(fn, arguments, self.accumulator_types, placements.SERVER)


class _Reduction(TracedFold):
    """The accumulator is a count of clients, then tensors that `combine` joins one by one."""

    def __init__(
        self,
        step: plan.Aggregate,
        combine: Callable[..., tf.Tensor],
        total_types: Sequence[Any],
    ) -> None:
        super().__init__(step)
        self.upload = step.values
        self._combine = combine
        self._result_types = _result_types(step)
        self._total_types = total_types
        self.accumulator_types = [_COUNT, *total_types]

    def _zero(self, settings: Tensors) -> Tensors:
        return [tf.zeros([], tf.int64), *map(self._identity, self._total_types)]

    def _identity(self, leaf: types.TensorType) -> tf.Tensor:
        dtype = specs.tf_dtype(leaf)
        shape = [size or 0 for size in leaf.shape or ()]
        if self._combine is tf.add:
            return tf.zeros(shape, dtype)
        lowest, highest = (dtype.min, dtype.max) if dtype.is_integer else (-np.inf, np.inf)
        return tf.fill(
            shape, tf.constant(highest if self._combine is tf.minimum else lowest, dtype)
        )

    def _of_one(self, accumulator: Tensors, upload: Tensors) -> Tensors:
        return [tf.ones([], tf.int64), *_cast(upload, self._total_types)]

    def _merge(self, left: Tensors, right: Tensors) -> Tensors:
        pairs = zip(self._total_types, left[1:], right[1:], strict=True)
        return [
            left[0] + right[0],
            *(combine_leaf(self._combine, leaf, a, b, left[0], right[0]) for leaf, a, b in pairs),
        ]

    def _report(self, accumulator: Tensors) -> Tensors:
        return _cast(accumulator[1:], self._result_types)


class Extreme(_Reduction):
    """A minimum or a maximum."""

    def __init__(self, step: plan.Aggregate, combine: Callable[..., tf.Tensor]) -> None:
        super().__init__(step, combine, _result_types(step))


class Sum(_Reduction):
    """Only `report` looks for an overflow, so that no grouping matters and no client is blamed."""

    def __init__(self, step: plan.Aggregate) -> None:
        super().__init__(step, tf.add, totals.part_types(_result_types(step)))

    def _of_one(self, accumulator: Tensors, upload: Tensors) -> Tensors:
        return [tf.ones([], tf.int64), *totals.terms(upload, self._result_types)]

    def _report(self, accumulator: Tensors) -> Tensors:
        return totals.results(accumulator[1:], self._result_types, self.step.intrinsic.uri)


class Mean(Sum):
    def _report(self, accumulator: Tensors) -> Tensors:
        return _divide(accumulator[1:], accumulator[0], self._result_types)


class WeightedMean(_Reduction):
    """Sums the weighted leaves, and the weights as one more."""

    def __init__(self, step: plan.Aggregate) -> None:
        weight = types.TensorType(np.float64)
        super().__init__(step, tf.add, [*totals.part_types(_result_types(step)), weight])

    def _of_one(self, accumulator: Tensors, upload: Tensors) -> Tensors:
        one, *values, weight = super()._of_one(accumulator, upload)
        return [one, *(value * tf.cast(weight, value.dtype) for value in values), weight]

    def _report(self, accumulator: Tensors) -> Tensors:
        return _divide(accumulator[1:-1], accumulator[-1], self._result_types)


class CustomFold(Fold):
    """`federated_aggregate`. Its accumulator is followed by what its functions closed over."""

    def __init__(self, step: plan.Aggregate) -> None:
        super().__init__(step)
        self.upload = step.values
        self._captured = list(dict.fromkeys(v for fn in step.functions for v in fn.captured))
        parameter: Any = step.functions[0].computation.type_signature.parameter
        own_types = leaves.leaf_types(parameter[1][0])
        self._size = len(own_types)
        self.accumulator_types = [*own_types, *(var.type for var in self._captured)]

    def zero(self) -> Vars:
        return [*self.step.settings, *self._captured]

    def accumulate(self, accumulator: Vars, upload: Vars) -> Vars:
        return [*self._call(0, accumulator, upload), *accumulator[self._size :]]

    def merge(self, left: Vars, right: Vars) -> Vars:
        return [*self._call(1, left, right[: self._size]), *left[self._size :]]

    def report(self, accumulator: Vars) -> Vars:
        return self._call(2, accumulator, ())

    def _call(self, index: int, accumulator: Vars, rest: Vars) -> Vars:
        function = self.step.functions[index]
        stored = dict(zip(self._captured, accumulator[self._size :], strict=True))
        arguments = [*(stored[var] for var in function.captured), *accumulator[: self._size], *rest]
        return local_steps.call(function.computation, arguments, placements.SERVER)


def combine_leaf(
    combine: Callable[..., tf.Tensor],
    leaf: types.TensorType,
    left: tf.Tensor,
    right: tf.Tensor,
    left_count: tf.Tensor,
    right_count: tf.Tensor,
) -> tf.Tensor:
    """Combines two totals. A leaf of unknown shape takes its shape from the first client."""
    if dtypes.is_shape_fully_defined(leaf.shape):
        return combine(left, right)

    def combined() -> tf.Tensor:
        same_rank = tf.equal(tf.rank(left), tf.rank(right))
        same = tf.cond(
            same_rank, lambda: tf.reduce_all(tf.shape(left) == tf.shape(right)), lambda: same_rank
        )
        message = ["Clients' values differ in shape:", tf.shape(left), tf.shape(right)]
        with tf.control_dependencies([flat_tracing.require(same, *message)]):
            return combine(left, right)

    return tf.cond(
        left_count == 0, lambda: right, lambda: tf.cond(right_count == 0, lambda: left, combined)
    )


def _result_types(step: plan.Aggregate) -> list[Any]:
    return [var.type for var in step.outputs]


def _cast(tensors: Tensors, leaf_types: Sequence[types.TensorType]) -> list[tf.Tensor]:
    return [tf.cast(t, specs.tf_dtype(leaf)) for t, leaf in zip(tensors, leaf_types, strict=True)]


def _divide(sums: Tensors, by: tf.Tensor, leaf_types: Sequence[types.TensorType]) -> Tensors:
    return _cast([total / tf.cast(by, total.dtype) for total in sums], leaf_types)
