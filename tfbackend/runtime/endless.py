"""Keeps the reference executor from reading an endless dataset for ever.

A program may take a part of one. It is refused at once if its graph shows that it reads the whole,
and otherwise when it has read more than a limit.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import bindings, function_names, purify
from tfbackend.language import blocks
from tfbackend.runtime import endings

MAX_TAKEN = 1_000_000
TOO_MANY_TAKEN = (
    f"This sequence never ends, and the program has read over {MAX_TAKEN:,} of its elements. "
    "Limit it with `take` before the call, however large the count."
)
# Read to the end, what these make reads their first input to the end.
_PASSING_ON = frozenset(
    {
        "AssertCardinalityDataset", "BatchDatasetV2", "CacheDataset", "CacheDatasetV2",
        "ConcatenateDataset", "FilterDataset", "FlatMapDataset", "GroupByWindowDataset", "Identity",
        "IgnoreErrorsDataset", "InterleaveDataset", "MapDataset", "ModelDataset", "OptionsDataset",
        "PaddedBatchDatasetV2", "ParallelBatchDataset", "ParallelInterleaveDatasetV4",
        "ParallelMapDatasetV2", "PrefetchDataset", "RebatchDatasetV2", "ScanDataset",
        "ShardDataset", "ShuffleDataset", "ShuffleDatasetV3", "UnbatchDataset", "UniqueDataset",
        "WindowDataset",
    }
)  # fmt: skip


def guarded(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """The same elements, with an error past the limit unless the dataset is sure to end."""
    ending = endings.of(dataset)
    if ending is endings.Ending.SURE:
        return dataset
    never_ends = ending is endings.Ending.NEVER

    @tf.autograph.experimental.do_not_convert
    def count(so_far: tf.Tensor, element: Any) -> tuple[tf.Tensor, Any]:
        so_far += usage(tf.nest.flatten(element, expand_composites=True))
        fits = so_far[0] <= MAX_TAKEN if never_ends else is_within_limits(so_far)
        message = TOO_MANY_TAKEN if never_ends else endings.TOO_LONG
        with tf.control_dependencies([tf.raw_ops.Assert(condition=fits, data=[message])]):
            return tf.identity(so_far), element

    counted = dataset.scan(np.zeros(2, np.int64), count)
    is_endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
    return counted.apply(is_endless) if never_ends else counted


@contextlib.contextmanager
def limits_as_input_errors() -> Iterator[None]:
    """Gives the error of a `guarded` dataset without TensorFlow's wrapping."""
    try:
        yield
    except tf.errors.OpError as error:
        for message in (TOO_MANY_TAKEN, endings.TOO_LONG):
            if message in error.message:
                raise errors.InputError(message) from None
        raise


def usage(element: Sequence[tf.Tensor]) -> tf.Tensor:
    """One, for the element, and its size in bytes."""

    def size(part: tf.Tensor) -> tf.Tensor:
        if part.dtype == tf.string:
            return tf.reduce_sum(tf.cast(tf.strings.length(part), tf.int64))
        return tf.size(part, tf.int64) * part.dtype.size

    return tf.stack([tf.ones([], tf.int64), tf.add_n(list(map(size, element)))])


def is_within_limits(used: tf.Tensor) -> tf.Tensor:
    return tf.reduce_all(used <= np.array([endings.MAX_ELEMENTS, endings.MAX_BYTES], np.int64))


@functools.lru_cache(maxsize=64)
def read_whole(computation: blocks.CompiledComputation) -> list[bool]:
    """For each leaf of the parameter, whether every call surely reads it to its end."""
    graph = bindings.read_graph(computation)
    flow = _Flow(graph.graph_def)
    return [flow.is_read_whole(graph.graph_def.node, name) for name in graph.inputs]


class _Flow:
    """Follows a dataset through a graph. A branch or a loop may not run, so it enters neither."""

    def __init__(self, graph_def: Any) -> None:
        self._functions = {each.signature.name: each for each in graph_def.library.function}

    def is_read_whole(self, nodes: Sequence[Any], source: str) -> bool:
        pending = [purify.node_name(source)]
        while pending:
            name = pending.pop()
            for node, position in _readers(nodes, name):
                if node.op in function_names.CALLS:
                    function = self._functions[node.attr["f"].func.name]
                    parameter = function.signature.input_arg[position].name
                    if self.is_read_whole(function.node_def, parameter):
                        return True
                elif position == 0:
                    if node.op == "ReduceDataset" or self._is_looped_over(nodes, node):
                        return True
                    if node.op in _PASSING_ON or _has_positive_count(nodes, node):
                        pending.append(node.name)
        return False

    def _is_looped_over(self, nodes: Sequence[Any], node: Any) -> bool:
        """Whether this starts `for element in iter(dataset)`, in a loop that has no `break`."""
        if node.op != "MakeIterator":
            return False
        readers = _readers(nodes, purify.node_name(node.input[1]))
        return any(each.op == "While" and self._ends_with_iterator(each) for each, _ in readers)

    def _ends_with_iterator(self, loop: Any) -> bool:
        condition, body = (self._functions[loop.attr[key].func.name] for key in ("cond", "body"))
        flag = _returned_parameter(condition, 0)
        if flag is None or sum(each.op == "OptionalHasValue" for each in body.node_def) != 1:
            return False
        source, tensor = _origin(body, _result(body, flag))
        if source is not None and source.op in ("If", "StatelessIf"):
            branch = self._functions[source.attr["then_branch"].func.name]
            passed = _returned_parameter(branch, int(tensor.rpartition(":")[2]))
            source = None if passed is None else _origin(body, source.input[1 + passed])[0]
        return source is not None and source.op == "OptionalHasValue"


def _readers(nodes: Sequence[Any], name: str) -> list[tuple[Any, int]]:
    return [
        (node, position)
        for node in nodes
        for position, reference in enumerate(node.input)
        if reference.partition(":")[0] == name
    ]


def _has_positive_count(nodes: Sequence[Any], node: Any) -> bool:
    if node.op not in ("RepeatDataset", "SkipDataset"):
        return False
    count = next((each for each in nodes if each.name == purify.node_name(node.input[1])), None)
    if count is None or count.op != "Const":
        return False
    value = tf.make_ndarray(count.attr["value"].tensor)
    return bool(value != 0 if node.op == "RepeatDataset" else value >= 0)


def _origin(function: Any, reference: str) -> tuple[Any, str]:
    """The node behind a tensor and its copies, or None for a parameter; and the tensor there."""
    nodes = {node.name: node for node in function.node_def}
    while (node := nodes.get(purify.node_name(reference))) is not None and node.op == "Identity":
        reference = node.input[0]
    return node, reference


def _result(function: Any, index: int) -> str:
    return function.ret[function.signature.output_arg[index].name]


def _returned_parameter(function: Any, index: int) -> int | None:
    """The position of the parameter that a result copies, if it does."""
    node, name = _origin(function, _result(function, index))
    parameters = [argument.name for argument in function.signature.input_arg]
    return parameters.index(name) if node is None else None
