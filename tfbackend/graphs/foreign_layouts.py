"""Works out how a graph that TFF traced lays out the elements of its sequences.

tf.data sorts the fields of a dict, and keeps those of a named tuple or an attrs class as declared.
TFF's message does not say which a struct was, so only the dtypes and shapes in the graph can tell.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import function_names, specs
from tfbackend.language import leaves, types

_MAX_UNSORTED_STRUCTS = 12
# These give elements like those that they are given, or batches of them.
_KEEPING = frozenset(
    {
        "BatchDatasetV2", "CacheDataset", "CacheDatasetV2", "ConcatenateDataset", "FilterDataset",
        "ModelDataset", "OptionsDataset", "PrefetchDataset", "RepeatDataset", "ShardDataset",
        "ShuffleDataset", "ShuffleDatasetV3", "SkipDataset", "TakeDataset", "TakeWhileDataset",
    }
)  # fmt: skip
_BLIND = _KEEPING | {
    *("Const", "DatasetCardinality", "DummyMemoryCache", "DummySeedGenerator", "Identity"),
    *("NoOp", "Placeholder"),
}

Order = list[int]
Layout = list[tf.TensorSpec]


def adapt(
    graph_def: Any, names: list[str], bound_type: types.Type | None, are_inputs: bool
) -> list[str]:
    """Makes the graph take or give its sequences with sorted fields. Returns the tensors' names.

    Raises:
        InputError: Two fields could have changed places, and nothing in the graph tells.
    """
    if bound_type is None:
        return names
    adapted = list(names)
    for index, leaf in enumerate(leaves.leaf_types(bound_type)):
        if not isinstance(leaf, types.SequenceType) or len(orders := orders_of(leaf.element)) == 1:
            continue
        name, ours = names[index], orders[0]
        leaf_specs = list(map(specs.leaf_spec, leaves.leaf_types(leaf.element)))
        evidence = _Evidence(graph_def)
        layouts = list((evidence.read_as if are_inputs else evidence.made_as)(graph_def.node, name))
        fitting = [
            order
            for order in orders
            if all(_fits([leaf_specs[i] for i in order], layout) for layout in layouts)
        ]
        if len(fitting) != 1:
            raise errors.InputError(
                f"This computation was traced by TFF over a sequence of type {types.brief(leaf)}, "
                "whose fields are not in alphabetical order. Its graph does not show whether they "
                "were a dict's or a named tuple's, so they could be swapped. Declare the fields in "
                "alphabetical order and serialize it again, or trace it with tfbackend."
            )
        if fitting[0] != ours:
            have, wanted = (ours, fitting[0]) if are_inputs else (fitting[0], ours)
            adapted[index] = _reorder(graph_def, name, leaf_specs, have, wanted, are_inputs)
    return adapted


def is_blind(graph_def: Any) -> bool:
    """Whether the graph never looks into an element, so that any layout serves."""
    return not graph_def.library.function and all(node.op in _BLIND for node in graph_def.node)


def orders_of(element_type: types.Type) -> list[Order]:
    """The leaf in each component, for each choice of containers. That of dicts comes first."""

    def choices(_: types.StructType, fields: Sequence[tuple[Any, list[Order]]]) -> list[Order]:
        arrangements = [fields]
        if all(name is not None for name, _ in fields):
            arrangements.insert(0, sorted(fields, key=lambda field: field[0]))
        found = dict.fromkeys(
            tuple(itertools.chain(*parts))
            for arrangement in arrangements
            for parts in itertools.product(*(own for _, own in arrangement))
        )
        if len(found) > 2**_MAX_UNSORTED_STRUCTS:
            raise errors.InputError(
                f"Too many structs in {types.brief(element_type)} have fields that are not in "
                "alphabetical order to tell how TFF laid them out. Sort them."
            )
        return list(map(list, found))

    count = len(leaves.leaf_types(element_type))
    return leaves.fold(([[leaf]] for leaf in range(count)), element_type, choices)


def _fits(expected: Layout, found: Layout) -> bool:
    return len(expected) == len(found) and all(
        one.is_compatible_with(other) for one, other in zip(expected, found, strict=True)
    )


class _Evidence:
    """Finds the dtypes and shapes that a graph records for the components of a dataset."""

    def __init__(self, graph_def: Any) -> None:
        self._functions = {each.signature.name: each for each in graph_def.library.function}

    def read_as(self, nodes: Sequence[Any], tensor: str) -> Iterator[Layout]:
        name = tensor.partition(":")[0]
        for node in nodes:
            for position, reference in enumerate(node.input):
                if reference.partition(":")[0] == name:
                    yield from self._read_by(nodes, node, position)

    def _read_by(self, nodes: Sequence[Any], node: Any, position: int) -> Iterator[Layout]:
        inner = {
            "While": ("body", 0),
            "If": ("then_branch", 1),
            **dict.fromkeys(function_names.CALLS, ("f", 0)),
        }
        if (op := node.op.removeprefix("Stateless")) in inner:
            attr, skipped = inner[op]
            for key in (attr, "else_branch") if op == "If" else (attr,):
                function = self._functions[node.attr[key].func.name]
                parameter = function.signature.input_arg[position - skipped].name
                yield from self.read_as(function.node_def, parameter)
        elif node.op == "Identity":
            yield from self.read_as(nodes, node.name)
        elif position > 0:
            return
        elif node.op == "MakeIterator":
            yield from self.made_as(nodes, node.input[1])
        elif node.op in ("BatchDatasetV2", "PaddedBatchDatasetV2", "ParallelBatchDataset"):
            is_padded = node.op.startswith("Padded")
            yield [
                tf.TensorSpec(None if is_padded else spec.shape[1:], spec.dtype)
                for spec in _declared(node)
            ]
        elif node.op in _KEEPING or node.op == "DatasetToSingleElement":
            yield _declared(node)
        elif "f" in node.attr and "Targuments" in node.attr:
            function = self._functions[node.attr["f"].func.name]
            arguments = function.signature.input_arg
            start = len(node.attr["Tstate"].list.type) if "Tstate" in node.attr else 0
            stop = len(arguments) - len(node.attr["Targuments"].list.type)
            yield [_parameter_spec(function, index) for index in range(start, stop)]

    def made_as(self, nodes: Sequence[Any], tensor: str) -> Iterator[Layout]:
        name, *rest = tensor.split(":")
        for node in (node for node in nodes if node.name == name):
            if node.op == "Identity":
                yield from self.made_as(nodes, node.input[0])
            elif node.op in function_names.CALLS:
                function = self._functions[node.attr["f"].func.name]
                result = function.signature.output_arg[int(rest[-1]) if rest else 0].name
                yield from self.made_as(function.node_def, function.ret[result])
            elif "output_types" in node.attr or "Toutput_types" in node.attr:
                yield _declared(node)


def _declared(node: Any) -> Layout:
    dtypes = node.attr["output_types" if "output_types" in node.attr else "Toutput_types"].list.type
    shapes = map(tf.TensorShape, node.attr["output_shapes"].list.shape)
    return list(map(tf.TensorSpec, shapes, map(tf.as_dtype, dtypes)))


def _parameter_spec(function: Any, index: int) -> tf.TensorSpec:
    attrs = function.arg_attr[index].attr if index in function.arg_attr else {}
    shapes = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else ()
    dtype = tf.as_dtype(function.signature.input_arg[index].type)
    return tf.TensorSpec(tf.TensorShape(shapes[0] if shapes else None), dtype)


def _reorder(
    graph_def: Any, tensor: str, leaf_specs: Layout, have: Order, wanted: Order, is_input: bool
) -> str:
    """Adds a `map` from one order to the other, after a result or in the place of a parameter."""
    stem = tensor.replace(":", "_") + "_reordered"
    function = graph_def.library.function.add()
    function.signature.name = stem.replace("/", "_")
    for position, (given, leaf) in enumerate(zip(have, wanted, strict=True)):
        dtypes = (leaf_specs[each].dtype.as_datatype_enum for each in (given, leaf))
        function.signature.input_arg.add(name=f"leaf_{given}", type=next(dtypes))
        function.signature.output_arg.add(name=f"result_{position}", type=next(dtypes))
        function.ret[f"result_{position}"] = f"leaf_{leaf}"
    added = graph_def.node.add(name=stem)
    node = added
    if is_input:
        node = next(each for each in graph_def.node if each.name == tensor.partition(":")[0])
        added.CopyFrom(node)
        added.name = stem
        node.attr.clear()
    node.op, node.input[:] = "MapDataset", [stem if is_input else tensor]
    node.attr["f"].func.name = function.signature.name
    node.attr["Targuments"].list.SetInParent()
    node.attr["preserve_cardinality"].b = True
    for leaf in wanted:
        node.attr["output_types"].list.type.append(leaf_specs[leaf].dtype.as_datatype_enum)
        node.attr["output_shapes"].list.shape.append(leaf_specs[leaf].shape.as_proto())
    return f"{stem}:0"
