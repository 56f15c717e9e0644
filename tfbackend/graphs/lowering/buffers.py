"""Somewhere for a loop to gather tensors whose number it does not know in advance."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tfbackend.graphs import private
from tfbackend.graphs.lowering.scope import CannotLower, Scope

_BLOCK_SIZE = 128


class ListBuffer:
    """Grows as needed, and takes tensors of any shape."""

    def __init__(self, scope: Scope, spec: tf.TensorSpec) -> None:
        self._spec = spec
        self._cell = scope.cell(self._empty())

    def append(self, tensor: tf.Tensor, position: tf.Tensor | None = None) -> None:
        self._cell.value = tf.raw_ops.TensorListPushBack(
            input_handle=self._cell.value, tensor=tensor
        )

    def put(self, tensor: tf.Tensor, position: tf.Tensor) -> None:
        self._cell.value = tf.raw_ops.TensorListSetItem(
            input_handle=self._cell.value,
            index=tf.cast(position, tf.int32),
            item=tensor,
            resize_if_index_out_of_bounds=True,
        )

    def at(self, index: tf.Tensor) -> tf.Tensor:
        item = tf.raw_ops.TensorListGetItem(index=tf.cast(index, tf.int32), **self._arguments())
        item.set_shape(self._spec.shape)
        return item

    def gather(self, indices: tf.Tensor) -> tf.Tensor:
        indices = tf.cast(indices, tf.int32)
        return self._as_rows(tf.raw_ops.TensorListGather(indices=indices, **self._arguments()))

    def stacked(self) -> tf.Tensor:
        return self._as_rows(tf.raw_ops.TensorListStack(**self._arguments()))

    def concatenated(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The tensors joined along their first dimension, and the size of each in it."""
        no_lengths = tf.zeros([0], tf.int64)
        return tf.raw_ops.TensorListConcatV2(leading_dims=no_lengths, **self._arguments())

    def _empty(self) -> tf.Tensor:
        return tf.raw_ops.EmptyTensorList(
            element_shape=self._shape(), max_num_elements=-1, element_dtype=self._spec.dtype
        )

    def _as_rows(self, tensor: tf.Tensor) -> tf.Tensor:
        tensor.set_shape(tf.TensorShape([None]).concatenate(self._spec.shape))
        return tensor

    def _shape(self) -> tf.Tensor:
        shape = self._spec.shape
        sizes = -1 if shape.rank is None else [-1 if size is None else size for size in shape]
        return tf.constant(sizes, tf.int32)

    def _arguments(self) -> dict[str, object]:
        return {
            "input_handle": self._cell.value,
            "element_shape": self._shape(),
            "element_dtype": self._spec.dtype,
        }


class Collector(ListBuffer):
    """A list that loops and branches of any depth may append to. Read it only after `finish`.

    An inner loop or branch holds on to the list that it was given, so its first append copies all
    of it, which would take quadratic time. So the list is kept short, by setting blocks aside.
    """

    def __init__(self, scope: Scope, spec: tf.TensorSpec) -> None:
        super().__init__(scope, spec)
        self._scope, self._graph = scope, tf.compat.v1.get_default_graph()
        self._blocks = ListBuffer(scope, tf.TensorSpec([], tf.variant))
        self._has_blocks = False

    def append(self, tensor: tf.Tensor, position: tf.Tensor | None = None) -> None:
        super().append(tensor)
        graph = tf.compat.v1.get_default_graph()
        if self._graph not in (graph, getattr(graph, "outer_graph", None)):
            self._has_blocks = True
            self._scope.when(_length(self._cell.value) >= _BLOCK_SIZE, self._set_aside)

    def finish(self) -> None:
        if self._has_blocks:
            self._scope.when(_length(self._blocks._cell.value) > 0, self._join_blocks)

    def _set_aside(self) -> None:
        self._blocks.append(self._cell.value)
        self._cell.value = self._empty()

    def _join_blocks(self) -> None:
        self._scope.when(_length(self._cell.value) > 0, self._set_aside)
        number, offset = (self._scope.cell(tf.constant(0)) for _ in range(2))

        def move_one() -> None:
            block = self._blocks.at(number.value)
            arguments = self._arguments() | {"input_handle": block}
            ListBuffer.append(self, tf.raw_ops.TensorListGetItem(index=offset.value, **arguments))
            offset.value = (offset.value + 1) % _length(block)
            number.value += tf.cast(tf.equal(offset.value, 0), tf.int32)

        self._scope.loop(lambda: number.value < _length(self._blocks._cell.value), move_one)


class FixedBuffer:
    """For XLA: one tensor of a fixed capacity, with zeros after what was appended."""

    def __init__(self, scope: Scope, spec: tf.TensorSpec, capacity: int) -> None:
        if not spec.shape.is_fully_defined():
            raise CannotLower("a dataset op that must store elements of unknown shape")
        self._cell = scope.cell(tf.zeros([max(capacity, 1), *spec.shape], spec.dtype))

    def append(self, tensor: tf.Tensor, position: tf.Tensor) -> None:
        rows = self._cell.value
        corner = tf.pad([position], [[0, rows.shape.rank - 1]])
        self._cell.value = private.xla.dynamic_update_slice(rows, tensor[None], corner)

    put = append

    def finish(self) -> None:
        """As `Collector.finish`. There is nothing to do."""

    def at(self, index: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._cell.value, index)

    gather = at

    def stacked(self) -> tf.Tensor:
        return self._cell.value


def new_buffer(
    scope: Scope, spec: tf.TensorSpec, bound: Callable[[], int]
) -> ListBuffer | FixedBuffer:
    return FixedBuffer(scope, spec, bound()) if scope.xla else ListBuffer(scope, spec)


def new_collector(
    scope: Scope, spec: tf.TensorSpec, bound: Callable[[], int]
) -> Collector | FixedBuffer:
    return FixedBuffer(scope, spec, bound()) if scope.xla else Collector(scope, spec)


def _length(tensor_list: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.TensorListLength(input_handle=tensor_list)


def first_rows(padded: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Under XLA, `padded[:count]` with no new compilation for each count. XLA masks the rest."""
    rows = private.xla.set_dynamic_dimension_size(padded, 0, tf.cast(count, tf.int32))
    rows.set_shape([None, *padded.shape[1:]])
    return rows
