"""Reads a dataset computation as what it does to one row.

Maps are inlined into a flat list of ops. What only picks or orders rows is left out. What makes a
value depend on more than its row marks that value with an `Obstacle`, which matters only if the
model's features need it.
"""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import bindings, function_names, inspection, private
from tfbackend.graphs.lowering import bodies
from tfbackend.mapreduce.row_predictions import obstacles
from tfbackend.mapreduce.row_predictions.obstacles import Branch, Obstacle, Sources, columns_in

_MAPS = frozenset({"MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2"})
_BATCHES = frozenset({"BatchDatasetV2", "ParallelBatchDataset", "PaddedBatchDatasetV2"})
_TUNINGS = frozenset(
    {
        "AssertCardinalityDataset", "CacheDataset", "CacheDatasetV2",
        "MaxIntraOpParallelismDataset", "ModelDataset", "OptionsDataset", "PrefetchDataset",
        "PrivateThreadPoolDataset", "RewriteDataset",
    }
)  # fmt: skip
_SELECTIONS = frozenset(
    {
        "FilterDataset", "GlobalShuffleDataset", "IgnoreErrorsDataset", "RepeatDataset",
        "SamplingDataset", "ShardDataset", "ShuffleAndRepeatDataset", "ShuffleAndRepeatDatasetV2",
        "ShuffleDataset", "ShuffleDatasetV2", "ShuffleDatasetV3", "SkipDataset", "TakeDataset",
        "TakeWhileDataset", "UniqueDataset",
    }
)  # fmt: skip
# The position of the first of the datasets whose elements they mix.
_MIXTURES = {"ConcatenateDataset": 0, "DirectedInterleaveDataset": 1}
_READS = frozenset({"ReadVariableOp", "ResourceGather", "ResourceGatherNd"})
_WRITES = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")
_CHANCE = inspection.RANDOM_OPERATIONS | {"RngReadAndSkip", "RngSkip"}


class Kind(enum.Enum):
    INPUT = "a component of the client's element"
    NODE = "an op of TensorFlow's"
    MARK = "a copy of its input, if it has one, with more sources"
    BATCH = "a component stacked; further inputs are the shape to pad it to, and the filler"
    UNBATCH = "a component taken apart"


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    """One op of the flat list.

    Attributes:
        sources: All that its outputs depend on.
        is_batch: Whether it works on a batch, and not on a row.
        batch_size: For a `BATCH`, or an `INPUT` of batches, the size that they always have.
    """

    kind: Kind
    inputs: Sequence[Tensor]
    sources: Sources
    is_batch: bool
    node: bodies.Node | None = None
    batch_size: int | None = None


class Tensor(NamedTuple):
    op: Op
    position: int = 0


@dataclasses.dataclass(frozen=True, eq=False)
class Condition:
    """What a filter asks of a row, with all the ops up to that filter."""

    holds: Tensor
    ops: Sequence[Op]


@dataclasses.dataclass(frozen=True)
class Elements:
    """A dataset. Two with the same `selections` hold the same rows, in the same order.

    Each of its rows meets all the `conditions`.
    """

    components: tuple[Tensor, ...]
    is_batch: bool
    selections: tuple[int, ...] = ()
    conditions: tuple[Condition, ...] = ()


_Value = Tensor | Elements


class Pipeline:
    """The graph of a dataset computation, as ops on one row or one batch.

    Args:
        graph: From one dataset to another.
        width: How many components the first one's elements have.
        takes_batches: Whether those elements are batches of rows.
        batch_size: The size that they always have, if any.

    Attributes:
        ops: Each after those that it needs.
        inputs: The components of the first dataset.
        result: The last dataset; None if a loop or a branch makes it.
    """

    def __init__(
        self, graph: bindings.Graph, width: int, takes_batches: bool, batch_size: int | None
    ) -> None:
        self.ops: list[Op] = []
        self._library = bodies.Library(graph, bare_asserts=False)
        self._counter = itertools.count()
        self.inputs = [
            Op(Kind.INPUT, (), frozenset([n]), takes_batches, batch_size=batch_size)
            for n in range(width)
        ]
        self.ops += self.inputs
        rows = Elements(tuple(map(Tensor, self.inputs)), takes_batches)
        (result,) = self._walk(self._library.main(), [rows], is_batch=False, in_map=False)
        self.result = result if isinstance(result, Elements) else None

    def _walk(
        self, body: bodies.Body, arguments: Sequence[_Value], is_batch: bool, in_map: bool
    ) -> list[_Value]:
        outputs: dict[str, Sequence[_Value] | Op] = {
            name: [value] for name, value in zip(body.parameters, arguments, strict=True)
        }

        def value(output: bodies.Output) -> _Value:
            made = outputs[output.node]
            return Tensor(made, output.position) if isinstance(made, Op) else made[output.position]

        for node in body.nodes:
            inputs = list(map(value, node.inputs))
            callee = node.attrs["f"].func.name if node.op in function_names.CALLS else node.op
            if callee in self._library:
                function = self._library.function(callee)
                outputs[node.name] = self._walk(function, inputs, is_batch, in_map)
            elif node.op in ("Identity", "IdentityN"):
                outputs[node.name] = inputs
            elif "output_shapes" in node.attrs and _makes_dataset(node.op):
                outputs[node.name] = [self._dataset(node, inputs)]
            elif "then_branch" in node.attrs and any(isinstance(i, Elements) for i in inputs):
                outputs[node.name] = self._choice(node, inputs, is_batch, in_map)
            else:
                outputs[node.name] = self._node(node, inputs, is_batch, in_map)
        return list(map(value, body.results))

    def _node(
        self, node: bodies.Node, inputs: Sequence[_Value], is_batch: bool, in_map: bool
    ) -> Op:
        tensors = [value for value in inputs if isinstance(value, Tensor)]
        sources = _sources(tensors)
        operations = {node.op}
        for callee in (each for attr in node.attrs.values() for each in functions_in(attr)):
            operations |= self._library.operations(callee)
        if len(tensors) < len(inputs):
            sources |= {obstacles.WHOLE_CLIENT}
        elif operations & _CHANCE or (in_map and self._reads_what_changes(operations)):
            sources |= {obstacles.RANDOM}
        return self._add(Op(Kind.NODE, tensors, sources, is_batch, node))

    def _choice(
        self, node: bodies.Node, inputs: Sequence[_Value], is_batch: bool, in_map: bool
    ) -> list[_Value]:
        """An `if` gives rows where both its branches only select, as in repeating a few rows."""
        op, count = self._node(node, inputs, is_batch, in_map), len(self.ops)
        branches = (node.attrs[name].func.name for name in ("then_branch", "else_branch"))
        one, other = (
            self._walk(self._library.function(name), inputs[1:], is_batch, in_map)
            for name in branches
        )
        self.ops = self.ops[:count]
        pairs = enumerate(zip(one, other, strict=True))
        return [self._mixture(pair) or Tensor(op, position) for position, pair in pairs]

    def _mixture(self, parts: Sequence[_Value]) -> Elements | None:
        """Elements of any of those, if all are datasets whose elements are made in one way."""
        datasets = [part for part in parts if isinstance(part, Elements)]
        if len(datasets) < len(parts) or len({each.components for each in datasets}) > 1:
            return None
        common = (c for c in datasets[0].conditions if all(c in d.conditions for d in datasets))
        return dataclasses.replace(self._selected(datasets[0]), conditions=tuple(common))

    def _reads_what_changes(self, operations: set[str]) -> bool:
        """A map that writes a variable may give each row something else when it reads one."""
        if operations.isdisjoint(_READS):
            return False
        maps = (node.attr["f"].func.name for node in self._library.all_nodes if node.op in _MAPS)
        return any(op.startswith(_WRITES) for name in maps for op in self._library.operations(name))

    def _dataset(self, node: bodies.Node, inputs: Sequence[_Value]) -> Elements:
        parents = [value for value in inputs if isinstance(value, Elements)]
        if node.op == "ZipDataset" and len(parents) == len(inputs):
            return self._zip(parents)
        if node.op in _MIXTURES:
            return self._mixture(inputs[_MIXTURES[node.op] :]) or self._blocked(
                node, obstacles.BRANCHES
            )
        if not (inputs and isinstance(parent := inputs[0], Elements)):
            is_of_rows = obstacles.WHOLE_CLIENT in _sources(inputs)
            return self._blocked(node, obstacles.WHOLE_CLIENT if is_of_rows else obstacles.POSITION)
        if node.op in _TUNINGS:
            return parent
        if node.op == "FilterDataset" and not parent.is_batch:
            return self._filter(node, parent, inputs)
        if node.op in _SELECTIONS:
            return self._selected(parent)
        if node.op in _MAPS:
            return self._map(node, parent, inputs)
        if node.op in _BATCHES:
            return self._batch(node, parent, inputs)
        if node.op == "UnbatchDataset":
            return self._unbatch(node, parent)
        if node.op == "RebatchDatasetV2":
            return self._batch(node, self._unbatch(node, parent), inputs)
        if node.op == "GroupByWindowDataset":
            return self._bucket(node, parent, inputs)
        cause = f"uses {node.op}, after which an example cannot be traced to one row"
        return self._blocked(node, Obstacle(cause, obstacles.PREPARE_THE_TABLE))

    def _selected(self, parent: Elements) -> Elements:
        return dataclasses.replace(parent, selections=(*parent.selections, next(self._counter)))

    def _filter(self, node: bodies.Node, parent: Elements, inputs: Sequence[_Value]) -> Elements:
        """The predicate's ops stay out of the list, as its checks must not stop a prediction."""
        before = list(self.ops)
        predicate = self._library.function(node.attrs["predicate"].func.name)
        (holds,) = self._walk(predicate, [*parent.components, *inputs[1:]], False, True)
        assert isinstance(holds, Tensor)
        conditions = (*parent.conditions, *(Condition(term, self.ops) for term in _terms(holds)))
        self.ops = before
        return dataclasses.replace(self._selected(parent), conditions=conditions)

    def _map(self, node: bodies.Node, parent: Elements, inputs: Sequence[_Value]) -> Elements:
        captured = inputs[1 : 1 + len(node.attrs["Targuments"].list.type)]
        function = self._library.function(node.attrs["f"].func.name)
        results = self._walk(function, [*parent.components, *captured], parent.is_batch, True)
        tensors = (
            r if isinstance(r, Tensor) else self._marked(obstacles.JOINS_ROWS) for r in results
        )
        return dataclasses.replace(parent, components=tuple(tensors))

    def _batch(self, node: bodies.Node, parent: Elements, inputs: Sequence[_Value]) -> Elements:
        if parent.is_batch:
            return self._blocked(node, obstacles.JOINS_ROWS)
        shape, width = tf.TensorShape(node.attrs["output_shapes"].list.shape[0]), _width(node)
        components = []
        for n, component in enumerate(parent.components):
            padding = [inputs[2 + n], inputs[2 + width + n]] if "Padded" in node.op else []
            tensors = [component, *(each for each in padding if isinstance(each, Tensor))]
            size = shape[0] if shape.rank else None
            stacked = Op(Kind.BATCH, tensors, _sources(tensors), is_batch=True, batch_size=size)
            components.append(Tensor(self._add(stacked)))
        return dataclasses.replace(parent, components=tuple(components), is_batch=True)

    def _unbatch(self, node: bodies.Node, parent: Elements) -> Elements:
        if not parent.is_batch:
            return self._blocked(node, obstacles.SPLITS_ROWS)
        rows = (Op(Kind.UNBATCH, [each], each.op.sources, False) for each in parent.components)
        components = tuple(Tensor(self._add(op)) for op in rows)
        return dataclasses.replace(parent, components=components, is_batch=False)

    def _bucket(self, node: bodies.Node, parent: Elements, inputs: Sequence[_Value]) -> Elements:
        """`bucket_by_sequence_length` reorders rows, and batches each bucket's."""
        start = 1 + len(node.attrs["Tkey_func_other_arguments"].list.type)
        captured = inputs[start:][: len(node.attrs["Treduce_func_other_arguments"].list.type)]
        key = self._marked(
            Obstacle("pads each row to the size of its bucket", "Pad to one size in a map.")
        )
        function = self._library.function(node.attrs["reduce_func"].func.name)
        (result,) = self._walk(function, [key, self._selected(parent), *captured], False, True)
        return result if isinstance(result, Elements) else self._blocked(node, obstacles.JOINS_ROWS)

    def _zip(self, sides: Sequence[Elements]) -> Elements:
        of_rows = [side for side in sides if columns_in(_sources(side.components))] or sides[:1]
        is_aligned = len({side.selections for side in of_rows}) == 1
        number, components = next(self._counter), list[Tensor]()
        for index, side in enumerate(sides):
            if side.is_batch != of_rows[0].is_batch and side in of_rows:
                components += [self._marked(obstacles.JOINS_ROWS)] * len(side.components)
            elif is_aligned:
                components += side.components
            else:
                components += (self._on(Branch(number, index), each) for each in side.components)
        return dataclasses.replace(of_rows[0], components=tuple(components))

    def _on(self, branch: Branch, tensor: Tensor) -> Tensor:
        """A copy that is known to come from that branch."""
        sources = tensor.op.sources | {branch}
        return Tensor(self._add(Op(Kind.MARK, [tensor], sources, tensor.op.is_batch)))

    def _blocked(self, node: bodies.Node, obstacle: Obstacle) -> Elements:
        return Elements((self._marked(obstacle),) * _width(node), is_batch=False)

    def _marked(self, obstacle: Obstacle) -> Tensor:
        return Tensor(self._add(Op(Kind.MARK, (), frozenset([obstacle]), is_batch=False)))

    def _add(self, op: Op) -> Op:
        self.ops.append(op)
        return op


def _sources(values: Sequence[_Value]) -> Sources:
    return frozenset().union(*(each.op.sources for each in values if isinstance(each, Tensor)))


def _terms(condition: Tensor) -> list[Tensor]:
    """The sides of `a & b`, of which one may be about a feature and the other about the label."""
    node = condition.op.node
    if node is None or node.op != "LogicalAnd":
        return [condition]
    return [term for side in condition.op.inputs for term in _terms(side)]


def _width(node: bodies.Node) -> int:
    return len(node.attrs["output_shapes"].list.shape)


def functions_in(attr: Any) -> list[str]:
    return [each.name for each in (attr.func, *attr.list.func) if each.name]


def _makes_dataset(operation: str) -> bool:
    results = private.op_def_registry.get(operation).output_arg
    is_variant = [each.type for each in results] == [tf.variant.as_datatype_enum]
    return is_variant and "Dataset" in operation
