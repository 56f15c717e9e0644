"""Datasets on their way into and out of a computation's graph.

Between graphs a dataset is a variant tensor with dense components in `bindings.component_order`.
A user's dataset may differ: tf.data keeps a named tuple in its own order, and packs a sparse or
ragged tensor into one component. A `map` makes up the difference, only where there is one.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfbackend.graphs import bindings, specs
from tfbackend.graphs.components import from_leaves, specs_of, to_leaves
from tfbackend.language import containers, leaves, structure, type_checks, types

_no_autograph = tf.autograph.experimental.do_not_convert


def components(variant: tf.Tensor, element_type: types.Type) -> tf.data.Dataset:
    """The dataset in a variant, with each element a flat tuple in component order."""
    return tf.data.experimental.from_variant(variant, tuple(specs_of(element_type)))


def from_variant(variant: tf.Tensor, element_type: types.Type) -> tf.data.Dataset:
    """The dataset that a user's code sees, with elements in the type's Python containers."""
    if _native_order(element_type) == bindings.component_order(element_type):
        leaf_specs = map(specs.leaf_spec, leaves.leaf_types(element_type))
        spec = leaves.fold(leaf_specs, element_type, _build_for_tf_data)
        return tf.data.experimental.from_variant(variant, spec)

    def assemble(*values: tf.Tensor) -> Any:
        return leaves.fold(to_leaves(values, element_type), element_type, _build_for_tf_data)

    return components(variant, element_type).map(_no_autograph(assemble))


def to_variant(dataset: tf.data.Dataset, element_type: types.Type, path: str = "") -> tf.Tensor:
    """A user's dataset as a sequence of `element_type`. Fields are matched by name."""
    own_type = specs.tensorflow_to_type(dataset.element_spec)
    wanted = _source_leaves(own_type, element_type, path)
    if _native_order(own_type) != wanted:

        def take_apart(*arguments: Any) -> tuple[tf.Tensor, ...]:
            element = arguments if type(dataset.element_spec) is tuple else arguments[0]
            values = leaves.flatten_value(element, own_type)
            return tuple(values[index] for index in wanted)

        dataset = dataset.map(_no_autograph(take_apart))
    return tf.data.experimental.to_variant(dataset)


def reorder(variant: tf.Tensor, source: types.Type, target: types.Type) -> tf.Tensor:
    """A sequence of `source` elements as one of `target`, which must be assignable from it.

    Giving names to a struct's fields changes the order of its components.
    """
    have, wanted = bindings.component_order(source), bindings.component_order(target)
    if have == wanted:
        return variant
    permute = _no_autograph(lambda *values: tuple(values[have.index(leaf)] for leaf in wanted))
    return tf.data.experimental.to_variant(components(variant, source).map(permute))


def _source_leaves(source: types.Type, target: types.Type, path: str) -> list[int]:
    """For each component of a sequence of `target`, the leaf of `source` that fills it."""

    def build(struct: types.StructType, fields: containers.Fields) -> Any:
        return dict(fields) if struct.python_container is dict else structure.Struct(fields)

    source_leaves = leaves.leaf_types(source)
    what = f"Each element of the dataset at {path}" if path else "Each element of the dataset"
    try:
        picks = leaves.flatten_value(leaves.fold(range(len(source_leaves)), source, build), target)
    except TypeError:
        picks = []
    if not picks or not all(isinstance(pick, int) for pick in picks):
        raise type_checks.MismatchError(
            f"{what} has the wrong type:\n{type_checks.describe_mismatch(target, source)}"
        )
    matched = leaves.fold(
        [source_leaves[pick] for pick in picks], target, lambda _, fields: types.StructType(fields)
    )
    type_checks.check_assignable(target, matched, what)
    return from_leaves(picks, target)


def _native_order(element_type: types.Type) -> list[int] | None:
    """The leaf in each component as tf.data would lay out these containers, if all are dense."""

    def order(struct: types.StructType, fields: containers.Fields) -> list[int] | None:
        container = struct.python_container
        if container in specs.COMPOSITE_CONTAINERS or any(part is None for _, part in fields):
            return None
        is_mapping = container is None or issubclass(container, Mapping)
        if is_mapping and all(name is not None for name, _ in fields):
            fields = sorted(fields)
        return [leaf for _, part in fields for leaf in part]

    count = len(leaves.leaf_types(element_type))
    return leaves.fold(([leaf] for leaf in range(count)), element_type, order)


def _build_for_tf_data(struct: types.StructType, fields: containers.Fields) -> Any:
    """As `containers.build`, with the nearest thing that tf.data accepts for what it does not."""
    container = struct.python_container
    if container is not None and issubclass(container, list):
        return containers.build(tuple, fields)
    if container is not None and dataclasses.is_dataclass(container):
        names = [name or "" for name, _ in fields]
        return containers.build(collections.namedtuple("Record", names, rename=True), fields)
    return containers.build(container, fields)
