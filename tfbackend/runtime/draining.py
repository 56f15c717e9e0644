"""Reads users' `tf.data.Dataset`s into the kernel's arrays, many in one graph call."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfbackend import errors
from tfbackend.compiler import plan
from tfbackend.graphs import boundary, column_tensors, columns, loading, private
from tfbackend.graphs.lowering.scope import Scope
from tfbackend.language import types


def drain(
    datasets: Sequence[tf.data.Dataset], sequence_type: types.SequenceType, path: str
) -> columns.Sequences:
    """Raises `CannotStage` if one of the datasets never ends."""
    with private.context.eager_mode():
        variants = tf.stack(_variants(datasets, sequence_type.element, path))
        try:
            tensors = _reader(sequence_type)(variants)
        except tf.errors.OpError as error:
            if column_tensors.ENDLESS_MESSAGE in error.message:
                raise plan.CannotStage(column_tensors.ENDLESS_MESSAGE) from None
            raise errors.RunError(f"Reading a dataset failed: {loading.cause_of(error)}") from None
    # `_numpy` shares the tensor's memory, where `numpy` would copy it.
    return column_tensors.from_arrays(sequence_type, (tensor._numpy() for tensor in tensors))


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
def _reader(sequence_type: types.SequenceType) -> Any:
    # A function rather than a `LoadedGraph`, because a session cannot be fed a dataset.
    @tf.function(input_signature=[tf.TensorSpec([None], tf.variant)], autograph=False)
    def read(variants: tf.Tensor) -> list[tf.Tensor]:
        scope = Scope()
        writer = column_tensors.Writer(scope, sequence_type)
        scope.repeat(tf.size(variants, tf.int64), lambda i: writer.append(tf.gather(variants, i)))
        return writer.finish()

    return read.get_concrete_function()
