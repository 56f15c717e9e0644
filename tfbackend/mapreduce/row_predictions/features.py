"""The part of a dataset computation that makes the model's features, as TensorFlow code."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf

from tfbackend.graphs import bindings, components, flat_tracing, private, purify
from tfbackend.language import blocks, leaves, types
from tfbackend.mapreduce.row_predictions import pipeline
from tfbackend.mapreduce.row_predictions.obstacles import Obstacle, columns_in, obstacle_in, refusal
from tfbackend.mapreduce.row_predictions.pipeline import Kind, Op, Pipeline, Tensor

LOST_ROW = "A map over batches gave another number of examples than it had rows."
# `tf.squeeze` would take the first axis off a batch of one.
_MIN_COPIES = 2

_Row = Sequence[tf.Tensor]
# An op's outputs: once for a constant or a batch, and otherwise once for each row.
_Outputs = list[Sequence[tf.Tensor]]


class Features:
    """How a row becomes the `x` of a batch. Raises `InputError` if `x` depends on more than that.

    Attributes:
        takes_batches: Whether the program's elements are batches of rows.
        fields: The positions, among the leaves of such an element, of those that `x` needs.
        row_types: The type that each of those has in one row.
        is_straight: Whether it has no loop and no branch.
        could_mix: Whether some op works on a batch of several rows.
    """

    def __init__(self, preprocess: blocks.CompiledComputation) -> None:
        given, made = preprocess.type_signature.parameter, preprocess.type_signature.result
        if not isinstance(given, types.SequenceType):
            fix = "Let the dataset computation take a `tff.SequenceType` of rows."
            raise refusal(Obstacle(f"starts from {given}, and not from a client's rows", fix))
        assert isinstance(made, types.SequenceType)
        self.graph = purify.local_graph(preprocess)
        self._read(given.element, made.element)
        sources = frozenset().union(*(tensor.op.sources for tensor in self._results))
        if obstacle := obstacle_in(sources):
            raise refusal(obstacle)
        # A model that reads no column still needs one to tell how many rows there are.
        self._columns = columns = columns_in(sources) or {0}
        order = bindings.component_order(given.element)
        self.fields = tuple(sorted(order[column] for column in columns))
        self._inputs = [self._pipeline.inputs[order.index(field)] for field in self.fields]
        self._ops = _needed(self._pipeline.ops, self._results, columns)
        fields = tensor_types(given.element)
        self.row_types = tuple(
            row_type(fields[n]) if self.takes_batches else fields[n] for n in self.fields
        )
        self._maps_batches = any(op.kind is Kind.NODE and op.is_batch for op in self._ops)
        attrs = (attr for op in self._ops if op.node for attr in op.node.attrs.values())
        self.is_straight = not any(map(pipeline.functions_in, attrs))
        self.could_mix = self._maps_batches and all(op.batch_size != 1 for op in self._ops)

    def _read(self, given: types.Type, made: types.Type) -> None:
        """Elements are single rows, unless only batches of them explain the pipeline."""
        first_sizes = {leaf.shape[0] if leaf.shape else 0 for leaf in tensor_types(given)}
        could_be_batches = len(first_sizes) == 1 and 0 not in first_sizes
        size = first_sizes.pop() if could_be_batches else None
        for takes_batches in [True, False] if could_be_batches else [False]:
            self.takes_batches = takes_batches
            self._pipeline = Pipeline(self.graph, len(tensor_types(given)), takes_batches, size)
            if (result := self._pipeline.result) is None:
                fix = "Build one chain of `map`, `shuffle`, `batch` and the like."
                raise refusal(Obstacle("chooses its dataset in a loop or a branch", fix))
            by_leaf = components.to_leaves(result.components, made)
            self._results = [by_leaf[position] for position in _positions_of_x(made)]
            self._is_batch = result.is_batch
            first = tensor_types(made)[_positions_of_x(made)[0]].shape
            is_rebatched = any(op.kind is Kind.BATCH for op in self._pipeline.ops)
            if result.is_batch and (is_rebatched or not first or first[0] in (None, size)):
                return

    def conditions(self) -> Iterator[Features]:
        """A copy for each filter's condition that `fields` settle, with that as its `x`."""
        assert self._pipeline.result is not None
        for condition in self._pipeline.result.conditions:
            if _follows_from(condition.holds.op, self._columns):
                part = copy.copy(self)
                part._results = [condition.holds]
                part._ops = _needed(condition.ops, part._results, self._columns)
                yield part

    def emit(self) -> Callable[[Sequence[_Row]], tuple[list[tf.Tensor], int]]:
        """Adds the constants and tables to the current graph, and returns the rest as a function.

        It takes rows, and returns the leaves of `x` and the size that this batch should have. The
        batch holds those rows in turn, over and over.
        """
        constants: dict[Op, _Outputs] = {}
        for op in self._ops:
            if (
                op.kind is Kind.NODE
                and not op.sources
                and all(t.op in constants for t in op.inputs)
            ):
                constants[op] = [_emit(op, [constants[t.op][0][t.position] for t in op.inputs])]
        return functools.partial(self._batch_of, constants)

    def _batch_of(
        self, constants: dict[Op, _Outputs], rows: Sequence[_Row]
    ) -> tuple[list[tf.Tensor], int]:
        outputs, size = dict(constants), 1

        def of(tensor: Tensor, row: int = 0) -> tf.Tensor:
            made = outputs[tensor.op]
            return made[row % len(made)][tensor.position]

        for op in (op for op in self._ops if op not in constants):
            each_row = range(1 if op.is_batch else len(rows))
            if op.kind is Kind.NODE:
                outputs[op] = [_emit(op, [of(each, n) for each in op.inputs]) for n in each_row]
            elif op.kind is Kind.MARK:
                outputs[op] = [[of(op.inputs[0], n)] for n in each_row]
            elif op.kind is Kind.UNBATCH:
                batch = checked_size(of(op.inputs[0]), size)
                outputs[op] = [[batch[n % size]] for n in each_row]
            else:
                if op.kind is Kind.INPUT:
                    values = [row[self._inputs.index(op)] for row in rows]
                else:
                    values = [of(op.inputs[0], n) for n in range(len(rows))]
                if op.is_batch:
                    size = op.batch_size or max(len(rows), _MIN_COPIES)
                    size = size if self._maps_batches else 1
                    values = [_stacked(_padded(values, *map(of, op.inputs[1:])), size)]
                outputs[op] = [[value] for value in values]
        return list(map(of, self._results)), size if self._is_batch else 1


def tensor_types(value_type: types.Type) -> list[types.TensorType]:
    return [leaf for leaf in leaves.leaf_types(value_type) if isinstance(leaf, types.TensorType)]


def row_type(batch: types.TensorType) -> types.TensorType:
    """The type of one row of a batch."""
    return types.TensorType(batch.dtype, None if batch.shape is None else batch.shape[1:])


def checked_size(batch: tf.Tensor, size: int | tf.Tensor, message: str = LOST_ROW) -> tf.Tensor:
    """The batch, once it is known to have that many rows."""
    if isinstance(size, int) and batch.shape[:1] == [size]:
        return batch
    has_size = tf.reduce_all(tf.equal(tf.concat([tf.shape(batch), [-1]], 0)[0], size))
    with tf.control_dependencies([flat_tracing.require(has_size, message)]):
        return tf.identity(batch)


def _positions_of_x(batch: types.Type) -> range:
    assert isinstance(batch, types.StructType)
    names = [name for name, _ in batch.items()]
    index = names.index("x") if "x" in names else 0
    sizes = [len(leaves.leaf_types(field)) for field in batch.children()]
    return range(sum(sizes[:index]), sum(sizes[: index + 1]))


def _needed(ops: Sequence[Op], results: Sequence[Tensor], columns: set[int]) -> list[Op]:
    """The ops behind the results, with those that fill tables or check the columns in use."""
    needed = {tensor.op for tensor in results}
    for op in reversed(ops):
        has_effect = op.node is not None and private.op_def_registry.get(op.node.op).is_stateful
        if op in needed or (has_effect and _follows_from(op, columns)):
            needed |= {op, *(tensor.op for tensor in op.inputs)}
    return [op for op in ops if op in needed]


def _follows_from(op: Op, columns: set[int]) -> bool:
    return columns_in(op.sources) <= columns and obstacle_in(op.sources) is None


def _emit(op: Op, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
    assert op.node is not None
    attrs = {key: attr for key, attr in op.node.attrs.items() if not key.startswith("_")}
    graph = tf.compat.v1.get_default_graph()
    return list(graph.create_op(op.node.op, list(inputs), attrs=attrs).outputs)


def _padded(
    rows: Sequence[tf.Tensor], target: tf.Tensor | None = None, filler: tf.Tensor | None = None
) -> Sequence[tf.Tensor]:
    """As `padded_batch` pads them. A negative size in `target` is that of the largest."""
    if target is None or rows[0].shape.rank == 0:
        return rows
    shapes = [tf.shape(row, tf.int64) for row in rows]
    wanted = tf.where(target < 0, tf.reduce_max(shapes, axis=0), target)
    paddings = (tf.pad((wanted - shape)[:, None], [[0, 0], [1, 0]]) for shape in shapes)
    return [
        tf.raw_ops.PadV2(input=row, paddings=padding, constant_values=filler)
        for row, padding in zip(rows, paddings, strict=True)
    ]


def _stacked(rows: Sequence[tf.Tensor], size: int) -> tf.Tensor:
    return tf.raw_ops.Pack(values=[rows[n % len(rows)] for n in range(size)])
