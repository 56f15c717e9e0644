"""Has tf.data join a dataset's small elements into blocks, since each fetch costs about 20 µs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfbackend.graphs import boundary, columns, components
from tfbackend.graphs.lowering import sequences
from tfbackend.language import leaves, types

_BLOCK = 1024
_SMALL = 1024  # Values in an element. Copying a larger one costs more than fetching it.
_STRINGS = types.TensorType(np.str_, [None])
_STRING_BLOCK = types.to_type((types.TensorType(np.int64, [None]), _STRINGS))  # Lengths, values.


class Blocks(NamedTuple):
    """A way to read a sequence in bulk.

    Attributes:
        element_type: That of one block.
        joined: From a dataset to that of its blocks.
        split: From sequences of blocks to those of the elements.
    """

    element_type: types.Type
    joined: Callable[[sequences.Dataset], sequences.Dataset]
    split: Callable[[columns.Sequences], columns.Sequences]


def blocks_of(element_type: types.Type) -> Blocks | None:
    """None unless the elements are small and of one shape, or are vectors of strings."""
    if element_type == _STRINGS:
        return Blocks(_STRING_BLOCK, _joined_strings, _split_strings)
    shapes = [getattr(leaf, "shape", None) for leaf in leaves.leaf_types(element_type)]
    sizes = [math.inf if shape is None or None in shape else math.prod(shape) for shape in shapes]
    if not 0 < sum(sizes) <= _SMALL:
        return None

    def stacked(leaf: Any) -> types.Type:
        return types.TensorType(leaf.dtype, [None, *leaf.shape])

    block_type = leaves.map_types(stacked, element_type)

    def joined(rows: sequences.Dataset) -> sequences.Dataset:
        batches = boundary.components(rows.tensor(), element_type).batch(_BLOCK)
        variant = tf.data.experimental.to_variant(batches)
        return sequences.of_variant(rows.scope, components.specs_of(block_type), variant)

    return Blocks(block_type, joined, _split_rows)


def _split_rows(blocks: columns.Sequences) -> columns.Sequences:
    rows = tuple(columns.Column(column.values) for column in blocks.columns)
    return columns.Sequences(_offsets(blocks), rows)


def _joined_strings(vectors: sequences.Dataset) -> sequences.Dataset:
    """A sparse batch is the only one that tf.data makes of unequal vectors without a function.

    It is taken apart in our loop, since starting a `map` would cost each client milliseconds.
    """
    real = tf.data.experimental.from_variant(vectors.tensor(), vectors.specs[0])
    variant = tf.data.experimental.to_variant(real.sparse_batch(_BLOCK, [None]))
    blocks = sequences.of_variant(vectors.scope, [tf.TensorSpec(None, tf.variant)], variant)

    def taken_apart(block: sequences.Element) -> sequences.Element:
        indices, values, shape = tf.raw_ops.DeserializeSparse(
            serialized_sparse=block[0], dtype=tf.string
        )
        rows = indices[:, 0]
        return [tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, shape[0]), values]

    def reader(mode: sequences.Mode) -> sequences.Reader:
        source = blocks.read(mode)
        return lambda visit, proceed: source(lambda block: visit(taken_apart(block)), proceed)

    return dataclasses.replace(blocks, specs=components.specs_of(_STRING_BLOCK), reader=reader)


def _split_strings(blocks: columns.Sequences) -> columns.Sequences:
    lengths, strings = (column.values for column in blocks.columns)
    vectors = columns.Column(strings, columns.splits_of(lengths))
    return columns.Sequences(_offsets(blocks), (vectors,))


def _offsets(blocks: columns.Sequences) -> np.ndarray:
    """Where each sequence's elements begin, if a block's first column has a row for each."""
    splits = blocks.columns[0].splits
    assert splits is not None
    return splits[blocks.offsets]
