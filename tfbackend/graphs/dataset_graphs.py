"""Sequences as serialized dataset graphs: how they cross sessions and the executor protocol.

A graph describes its elements without making them, so an endless dataset fits in one. Components
are in `bindings.component_order`.
"""

from __future__ import annotations

import functools
import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import (
    bindings,
    boundary,
    canonical,
    columns,
    components,
    private,
    purify,
    specs,
)
from tfbackend.language import arrays, leaves, types

_IGNORE_EXTERNAL_STATE = 1
_ANONYMOUS = private.context.anonymous_name().encode()
_RESOURCE = tf.resource.as_datatype_enum
_WITH_STATE = frozenset({"CacheDatasetV2", "RandomDatasetV2", "ShuffleDatasetV3"})
_MAY_READ = frozenset(
    {
        "Case", "DatasetToSingleElement", "If", "IteratorGetNext", "IteratorGetNextAsOptional",
        "MakeIterator", "ReduceDataset", "StatefulPartitionedCall", "While",
    }
)  # fmt: skip

Element = Sequence[np.ndarray]
"""The leaves of one element of a sequence."""


def serialize(variant: tf.Tensor) -> tf.Tensor:
    """The graph of the dataset in a variant, as a string tensor."""
    return tf.raw_ops.DatasetToGraphV2(
        input_dataset=variant, external_state_policy=_IGNORE_EXTERNAL_STATE
    )


def name_resources(graph_def: Any) -> None:
    """Lets the datasets that a graph returns be serialized with the tables and variables they use.

    TensorFlow finds those only by name. The names are private to a session.
    """
    for node in graph_def.node:
        if node.op.startswith("Anonymous") and "HashTable" in node.op:
            node.op = node.op.removeprefix("Anonymous") + "V2"
        elif node.op != "VarHandleOp" or node.attr["shared_name"].s != _ANONYMOUS:
            continue
        node.attr["shared_name"].s = node.name.encode()


def order_effects(graph_def: Any) -> None:
    """Makes the ops that may read a dataset with state run in the order written.

    TensorFlow orders the ops that are given one resource, but a dataset hides those that it holds.
    """
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    uses_variables = any(map(_captures_a_resource, itertools.chain(*bodies)))
    if not uses_variables and not any(node.op in _WITH_STATE for node in itertools.chain(*bodies)):
        return
    for nodes in bodies:
        # As listed, but for a node that was added late, such as a variable's initializer.
        effects = [
            node
            for node in purify.needed_in_order(nodes, [node.name for node in nodes])
            if node.op in _MAY_READ or (uses_variables and _takes_resource(node))
        ]
        for earlier, node in itertools.pairwise(effects):
            if f"^{earlier.name}" not in node.input:
                node.input.append(f"^{earlier.name}")


def _captures_a_resource(node: Any) -> bool:
    type_lists = (attr.list.type for attr in node.attr.values() if attr.HasField("list"))
    is_lazy = "Dataset" in node.op and node.op not in _MAY_READ
    return is_lazy and any(_RESOURCE in each for each in type_lists)


def _takes_resource(node: Any) -> bool:
    op_def = None if "Dataset" in node.op else private.op_def_registry.get(node.op)
    return op_def is not None and any(each.type == _RESOURCE for each in op_def.input_arg)


def from_dataset(dataset: tf.data.Dataset, element_type: types.Type, path: str = "") -> bytes:
    """A user's dataset, checked against the type."""
    return serialize(boundary.to_variant(dataset, element_type, path)).numpy()


def from_elements(elements: Sequence[Element], element_type: types.Type) -> bytes:
    """A dataset of these elements, whose tensors may differ in shape."""
    leaf_types = leaves.leaf_types(element_type)
    packed = []
    for index in bindings.component_order(element_type):
        flat_type = types.TensorType(_tensor_type(leaf_types[index]).dtype, None)
        column = columns.Column.of(flat_type, [element[index] for element in elements])
        assert column.shapes is not None
        values = tf.constant(column.values, specs.tf_dtype(flat_type))
        layout = (column.splits, column.shapes.values, column.shapes.splits)
        packed.append((values, *map(tf.constant, layout)))
    count = tf.constant(len(elements), tf.int64)
    return _element_serializer(element_type)(count, tuple(packed)).numpy()


@functools.lru_cache(maxsize=256)
def _element_serializer(element_type: types.Type) -> Callable[..., tf.Tensor]:
    leaf_types = leaves.leaf_types(element_type)
    wanted = [specs.leaf_spec(leaf_types[i]) for i in bindings.component_order(element_type)]
    indices = tf.TensorSpec([None], tf.int64)
    column_specs = tuple((tf.TensorSpec([None], s.dtype), *[indices] * 3) for s in wanted)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int64), column_specs], autograph=False)
    def serializer(count: tf.Tensor, packed: Any) -> tf.Tensor:
        @tf.autograph.experimental.do_not_convert
        def element(i: tf.Tensor) -> tuple[tf.Tensor, ...]:
            tensors = []
            for (values, splits, sizes, size_splits), spec in zip(packed, wanted, strict=True):
                shape = sizes[size_splits[i] : size_splits[i + 1]]
                tensor = tf.reshape(values[splits[i] : splits[i + 1]], shape)
                tensors.append(tf.ensure_shape(tensor, spec.shape))
            return tuple(tensors)

        return serialize(tf.data.experimental.to_variant(tf.data.Dataset.range(count).map(element)))

    return serializer.get_concrete_function()


def _tensor_type(leaf: types.Type) -> types.TensorType:
    if not isinstance(leaf, types.TensorType):
        raise TypeError(f"A dataset holds tensors, not {types.brief(leaf)}.")
    return leaf


def to_dataset(graph: bytes, element_type: types.Type) -> tf.data.Dataset:
    """The dataset, with elements in the type's Python containers."""
    return boundary.from_variant(_load(graph), element_type)


def is_endless(graph: bytes) -> bool:
    """Whether tf.data can tell, without reading it, that the dataset never ends."""
    cardinality = tf.raw_ops.DatasetCardinality(input_dataset=_load(graph))
    return bool(cardinality == tf.data.INFINITE_CARDINALITY)


def to_elements(graph: bytes, element_type: types.Type) -> Iterator[Element]:
    """Reads the dataset."""
    for tensors in boundary.components(_load(graph), element_type):
        values = [arrays.to_host(tensor.numpy()) for tensor in tensors]
        yield components.to_leaves(values, element_type)


def reorder(graph: bytes, source: types.Type, target: types.Type) -> bytes:
    """As `boundary.reorder`."""
    if bindings.component_order(source) == bindings.component_order(target):
        return graph
    return serialize(boundary.reorder(_load(graph), source, target)).numpy()


def portable(graph: bytes) -> bytes:
    """The graph in a form that another process can load, perhaps with an older TensorFlow."""
    graph_def = tf.compat.v1.GraphDef.FromString(graph)
    for node in graph_def.node:
        # Shared by its node's name, a table would be taken for that of another dataset.
        if node.attr.get("use_node_name_sharing") is not None:
            node.attr["shared_name"].s = uuid.uuid4().hex.encode()
    canonical.canonicalise(graph_def, [])
    return graph_def.SerializeToString(deterministic=True)


def _load(graph: bytes) -> tf.Tensor:
    return tf.raw_ops.DatasetFromGraph(graph_def=graph)
