"""Rules for the ops that make a dataset from tensors, or by zipping others."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs.lowering import datasets, sequences
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import Value
from tfbackend.graphs.lowering.sequences import Dataset, Element, View


def _source(build: Callable[[Call], Dataset | None]) -> Rule:
    def rule(call: Call) -> Sequence[Value] | None:
        result = None if datasets.element_specs(call) is None else build(call)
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
        fields = {"bound": lambda: count} if count < sequences.ENDLESS else {"is_finite": False}

    def pick(indices: tf.Tensor) -> Element:
        return [tf.cast(start + indices * step, dtype)]

    return datasets.made_by(call, view=lambda: View(length, pick, pick), **fields)


def _zip(call: Call) -> Dataset | None:
    parents = [parent for parent in call.inputs if isinstance(parent, Dataset) and parent.can_open]
    if len(parents) < len(call.inputs):
        return None

    def view() -> View:
        views = [parent.open() for parent in parents]
        gathers = [view.gather for view in views if view.gather is not None]
        return View(
            functools.reduce(tf.minimum, [view.length for view in views]),
            lambda index: [part for view in views for part in view.at(index)],
            (lambda indices: [part for gather in gathers for part in gather(indices)])
            if len(gathers) == len(views)
            else None,
        )

    finite = [parent for parent in parents if parent.is_finite]
    return datasets.made_by(
        call,
        view=view,
        bound=finite[0].bound if finite else sequences.unbounded,
        is_finite=bool(finite),
        is_counted=all(parent.is_counted for parent in parents),
        varies=any(parent.varies for parent in parents),
    )


RULES: dict[str, Rule] = {
    "TensorSliceDataset": _source(_tensor_slices),
    "TensorDataset": _source(_single_element),
    "RangeDataset": _source(_range),
    "ZipDataset": _source(_zip),
}
