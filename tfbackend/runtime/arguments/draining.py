"""Reads users' `tf.data.Dataset`s into the kernel's arrays, many in one graph call."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfbackend import errors
from tfbackend.compiler import plan
from tfbackend.graphs import boundary, column_tensors, columns, components, loading, private
from tfbackend.graphs.lowering import sequences
from tfbackend.graphs.lowering.scope import Scope
from tfbackend.language import types
from tfbackend.runtime import endings, endless
from tfbackend.runtime.arguments import bulk_reading


def drain(
    datasets: Sequence[tf.data.Dataset], sequence_type: types.SequenceType, path: str
) -> columns.Sequences:
    """Raises `CannotStage` if a dataset never ends, and `InputError` if it seems not to."""
    with private.context.eager_mode():
        ending = [endings.of(dataset) for dataset in datasets]
        if endings.Ending.NEVER in ending:
            raise plan.CannotStage(column_tensors.ENDLESS_MESSAGE)
        limits = endings.Ending.UNKNOWN in ending
        variants = tf.stack(_variants(datasets, sequence_type.element, path))
        read, blocks = _reader(sequence_type, limits)
        try:
            tensors = read(variants, tf.constant(list(map(bool, ending))))
        except tf.errors.OpError as error:
            if endings.TOO_LONG in error.message:
                raise errors.InputError(endings.TOO_LONG) from None
            raise errors.RunError(f"Reading a dataset failed: {loading.cause_of(error)}") from None
    # `_numpy` shares the tensor's memory, where `numpy` would copy it.
    arrays = (tensor._numpy() for tensor in tensors)
    if blocks is None:
        return column_tensors.from_arrays(sequence_type, arrays)
    return blocks.split(column_tensors.from_arrays(types.SequenceType(blocks.element_type), arrays))


def _variants(
    datasets: Sequence[tf.data.Dataset], element_type: types.Type, path: str
) -> list[tf.Tensor]:
    variants = []
    spec_that_fits = None
    for dataset in datasets:
        variant = own = tf.data.experimental.to_variant(dataset)
        # Checking a type costs more than reading a small dataset, and most share one.
        if dataset.element_spec != spec_that_fits or type(dataset.element_spec) is not type(
            spec_that_fits
        ):
            variant = boundary.to_variant(dataset, element_type, path)
            spec_that_fits = dataset.element_spec if variant is own else None
        variants.append(variant)
    return variants


@functools.lru_cache(maxsize=64)
def _reader(
    sequence_type: types.SequenceType, has_limits: bool
) -> tuple[Any, bulk_reading.Blocks | None]:
    """The function that reads, and the blocks that it gives in place of the elements, if any."""
    blocks = None if has_limits else bulk_reading.blocks_of(sequence_type.element)
    element_type = sequence_type.element
    written_type = sequence_type if blocks is None else types.SequenceType(blocks.element_type)
    signature = [tf.TensorSpec([None], tf.variant), tf.TensorSpec([None], tf.bool)]

    # A function rather than a `LoadedGraph`, because a session cannot be fed a dataset.
    @tf.function(input_signature=signature, autograph=False)
    def read(variants: tf.Tensor, may_not_end: tf.Tensor) -> list[tf.Tensor]:
        scope = Scope()
        writer = column_tensors.Writer(scope, written_type)

        def read_one(index: tf.Tensor) -> None:
            dataset = sequences.of_variant(
                scope, components.specs_of(element_type), tf.gather(variants, index)
            )
            if blocks is not None:
                dataset = blocks.joined(dataset)
            if has_limits:
                dataset = _limited(dataset, tf.gather(may_not_end, index))
            writer.append(dataclasses.replace(dataset, is_finite=True))

        scope.repeat(tf.size(variants, tf.int64), read_one)
        return writer.finish()

    return read.get_concrete_function(), blocks


def _limited(dataset: sequences.Dataset, applies: tf.Tensor) -> sequences.Dataset:
    """Counts in the reading loop, since tracing a `scan` for each client would cost far more."""
    scope = dataset.scope

    def reader(mode: sequences.Mode) -> sequences.Reader:
        source, used = dataset.read(mode), scope.cell(tf.zeros([2], tf.int64))

        def run(visit: sequences.Visit, proceed: sequences.Proceed) -> None:
            def count(element: sequences.Element) -> None:
                used.value += endless.usage(element)
                visit(element)

            def fits() -> tf.Tensor:
                return ~applies | endless.is_within_limits(used.value)

            source(count, sequences.both(fits, proceed))
            scope.check(fits(), endings.TOO_LONG)

        return run

    return dataclasses.replace(dataset, reader=reader)
