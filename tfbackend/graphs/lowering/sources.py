"""Rules for the ops that make a dataset from tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs.lowering import datasets, sequences
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import Value
from tfbackend.graphs.lowering.sequences import Dataset, Element, View


def _source(build: Callable[[Call], Dataset | None]) -> Rule:
    def rule(call: Call) -> Sequence[Value] | None:
        result = build(call) if datasets.can_lower(call) else None
        return None if result is None else [result]

    return rule


def _tensor_slices(call: Call) -> Dataset:
    columns = call.tensors()
    length = datasets.common_length(call.scope, columns)

    def pick(indices: tf.Tensor) -> Element:
        return [tf.gather(column, indices) for column in columns]

    size = columns[0].shape[0] if columns[0].shape.rank else None
    bound = sequences.unbounded if size is None else lambda: size
    return datasets.made_by(call, view=lambda: View(length, pick, pick), bound=bound)


def _single_element(call: Call) -> Dataset:
    element = call.tensors()
    return datasets.made_by(
        call, view=lambda: View(datasets.int64(1), lambda _: element), bound=lambda: 1
    )


def _range(call: Call) -> Dataset | None:
    start, stop, step = call.tensors()
    known = [static_value(value) for value in call.inputs]
    if not known[2]:
        return None
    dtype = tf.as_dtype(call.attr("output_types").type[0])
    fields: dict[str, Any] = {}
    if None in known:
        length = tf.maximum(-((start - stop) // step), 0)
    else:
        first, last, stride = map(int, known)
        count = min(max(-((first - last) // stride), 0), sequences.ENDLESS)
        length = datasets.int64(count)
        # `enumerate` and `counter` are ranges up to the largest integer.
        endless = {"is_finite": False, "is_endless": True}
        fields = {"bound": lambda: count} if count < sequences.ENDLESS else endless

    def pick(indices: tf.Tensor) -> Element:
        return [tf.cast(start + indices * step, dtype)]

    return datasets.made_by(call, view=lambda: View(length, pick, pick), **fields)


RULES: dict[str, Rule] = {
    "TensorSliceDataset": _source(_tensor_slices),
    "TensorDataset": _source(_single_element),
    "RangeDataset": _source(_range),
}
