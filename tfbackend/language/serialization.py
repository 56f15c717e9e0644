"""Trees to and from `Computation` messages, which are TensorFlow Federated's."""

from __future__ import annotations

from typing import Any

from google.protobuf import any_pb2, empty_pb2, message, wrappers_pb2

from tfbackend.language import (
    blocks,
    placements,
    scopes,
    structure,
    trampoline,
    type_checks,
    type_protos,
    types,
)
from tfbackend.protos import computation_pb2


def to_proto(block: blocks.Node) -> computation_pb2.Computation:
    """A new message for the tree."""
    root = computation_pb2.Computation()
    # Messages are filled in from the top down, so that none is ever copied into its parent.
    pending = [(block, root)]
    while pending:
        node, proto = pending.pop()
        if isinstance(node, blocks.CompiledComputation):
            proto.CopyFrom(node.proto)
        type_protos.write_type(node.type_signature, proto.type)
        pending.extend(zip(node.children(), _write_node(node, proto), strict=True))
    return root


def _write_node(node: blocks.Node, proto: computation_pb2.Computation) -> list[Any]:
    """Writes what is the node's own, and returns an empty message for each of its children."""
    match node:
        case blocks.Reference():
            proto.reference.name = node.name
        case blocks.Selection():
            proto.selection.index = node.as_index()
            return [proto.selection.source]
        case blocks.Struct():
            proto.struct.SetInParent()
            names = structure.name_list_with_nones(node)
            return [proto.struct.element.add(name=name).value for name in names]
        case blocks.Call():
            proto.call.SetInParent()
            return [proto.call.function, *([] if node.argument is None else [proto.call.argument])]
        case blocks.Lambda():
            function = getattr(proto, "lambda")
            function.parameter_name = node.parameter_name or ""
            return [function.result]
        case blocks.Block():
            proto.block.SetInParent()
            values = [proto.block.local.add(name=name).value for name, _ in node.locals]
            return [*values, proto.block.result]
        case blocks.Intrinsic():
            proto.intrinsic.uri = node.uri
        case blocks.Data():
            proto.data.content.CopyFrom(node.content)
        case blocks.Placement():
            proto.placement.uri = node.uri
        case blocks.Literal():
            proto.literal.value.CopyFrom(type_protos.array_to_proto(node.array))
    return []


def parse(data: bytes) -> computation_pb2.Computation:
    """The message in `data`. Raises ValueError if it is cut short, corrupt or nested too deeply."""
    try:
        return computation_pb2.Computation.FromString(data)
    except message.DecodeError as error:
        raise ValueError(f"These bytes are not a whole serialized computation: {error}") from None


def from_proto(proto: computation_pb2.Computation, *, closed: bool = False) -> blocks.Node:
    """The tree in a message. If `closed`, every name in it must be bound in it."""
    if not isinstance(proto, computation_pb2.Computation):
        raise TypeError(f"Expected a Computation message, found a {type(proto).__name__}.")
    if proto.WhichOneof("computation") is None:
        raise NotImplementedError("The message holds no kind of computation that is known here.")
    try:
        return trampoline.run(_Reader(closed).read(proto, 0))
    except (TypeError, ValueError) as error:
        raise ValueError(f"The serialized computation is invalid. {error}") from None


class _Reader:
    def __init__(self, closed: bool) -> None:
        self._closed = closed
        self._scopes: scopes.Scopes[types.Type] = scopes.Scopes()
        self._graphs: dict[bytes, blocks.Node] = {}

    def read(self, proto: computation_pb2.Computation, depth: int) -> trampoline.Steps[blocks.Node]:
        type_protos.check_depth(depth)
        node: blocks.Node
        match kind := proto.WhichOneof("computation"):
            case "selection":
                source = yield self.read(proto.selection.source, depth + 1)
                node = blocks.Selection(source, index=proto.selection.index)
            case "struct":
                elements = []
                for element in proto.struct.element:
                    value = yield self.read(element.value, depth + 1)
                    elements.append((element.name or None, value))
                node = blocks.Struct(elements)
            case "call":
                function, argument = (yield self.read(proto.call.function, depth + 1)), None
                if proto.call.argument.WhichOneof("computation"):
                    argument = yield self.read(proto.call.argument, depth + 1)
                node = blocks.Call(function, argument)
            case "lambda":
                node = yield from self._read_lambda(proto, depth)
            case "block":
                node = yield from self._read_block(proto.block, depth)
            case _:
                return self._read_leaf(kind, proto)
        declared = type_protos.read_type(proto.type, likely=node.type_signature)
        _check_declared(kind, declared, node.type_signature)
        return node

    def _read_lambda(
        self, proto: computation_pb2.Computation, depth: int
    ) -> trampoline.Steps[blocks.Node]:
        function, name, parameter = getattr(proto, "lambda"), None, None
        with self._scopes.nested():
            if proto.type.function.parameter.WhichOneof("type"):
                name = function.parameter_name
                parameter = type_protos.deserialize_type(proto.type.function.parameter)
                self._scopes.bind(name, parameter)
            result = yield self.read(function.result, depth + 1)
        return blocks.Lambda(name, parameter, result)

    def _read_block(
        self, block: computation_pb2.Block, depth: int
    ) -> trampoline.Steps[blocks.Node]:
        bindings = []
        with self._scopes.nested():
            for local in block.local:
                value = yield self.read(local.value, depth + 1)
                self._scopes.bind(local.name, value.type_signature)
                bindings.append((local.name, value))
            result = yield self.read(block.result, depth + 1)
        return blocks.Block(bindings, result)

    def _read_leaf(self, kind: str | None, proto: computation_pb2.Computation) -> blocks.Node:
        if kind == "reference":
            return self._read_reference(proto)
        if kind is None:
            raise ValueError("A node is missing, or is of a kind that is not known here.")
        declared = type_protos.deserialize_type(proto.type)
        match kind:
            case "intrinsic":
                return blocks.Intrinsic(proto.intrinsic.uri, declared)
            case "literal" if isinstance(declared, types.TensorType):
                array = type_protos.array_from_proto(proto.literal.value)
                type_checks.check_assignable(
                    declared, types.TensorType(array.dtype, array.shape), "A literal"
                )
                return blocks.Literal(array, declared)
            case "placement" if isinstance(declared, types.PlacementType):
                return blocks.Placement(placements.from_uri(proto.placement.uri))
            case "data":
                return _read_data(proto.data, declared)
            case "tensorflow" | "xla" if isinstance(declared, types.FunctionType):
                return self._read_graph(proto, declared)
        raise ValueError(f"A {kind} node cannot have the type {types.brief(declared)}.")

    def _read_reference(self, proto: computation_pb2.Computation) -> blocks.Node:
        name = proto.reference.name
        bound = self._scopes.get(name)
        declared = type_protos.read_type(proto.type, likely=bound)
        if bound is None and self._closed:
            raise ValueError(f"It refers to {name!r}, which it does not define.")
        if bound is not None and type_checks.first_difference(declared, bound, names=False):
            type_checks.check_assignable(declared, bound, f"The value of {name!r}")
        return blocks.Reference(name, declared)

    def _read_graph(
        self, proto: computation_pb2.Computation, declared: types.FunctionType
    ) -> blocks.Node:
        if proto.HasField("tensorflow"):
            _check_graph(proto.tensorflow, declared)
        # A graph is repeated at each use. Making those one node lets later work be done once.
        key = proto.SerializeToString(deterministic=True)
        if key not in self._graphs:
            own = computation_pb2.Computation()
            own.CopyFrom(proto)
            self._graphs[key] = blocks.CompiledComputation(own, type_signature=declared)
        return self._graphs[key]


def _check_declared(kind: str | None, declared: types.Type, actual: types.Type) -> None:
    if not declared.is_equivalent_to(actual):
        details = type_checks.describe_mismatch(declared, actual)
        raise ValueError(f"A {kind} node does not have the type that it declares:\n{details}")


def _read_data(data: computation_pb2.Data, declared: types.Type) -> blocks.Node:
    if not data.HasField("uri"):
        return blocks.Data(data.content, declared)
    content = any_pb2.Any()  # A bare URI is the older form of the message.
    content.Pack(wrappers_pb2.StringValue(value=data.uri))
    return blocks.Data(content, declared)


def _check_graph(graph: computation_pb2.TensorFlow, declared: types.FunctionType) -> None:
    """Checks what can be checked without TensorFlow."""
    if not graph.HasField("graph_def"):
        raise ValueError("A TensorFlow node has no graph.")
    try:
        empty_pb2.Empty.FromString(graph.graph_def.value)
    except message.DecodeError:
        raise ValueError("A TensorFlow graph in it is cut short or corrupt.") from None
    pending = [(declared.result, graph.result)]
    if declared.parameter is not None:
        pending.append((declared.parameter, graph.parameter))
    while pending:
        node, binding = pending.pop()
        match node, binding.WhichOneof("binding"):
            case types.StructType(), "struct" | None if len(node) == len(binding.struct.element):
                pending.extend(zip(node, binding.struct.element, strict=True))
            case (types.TensorType(), "tensor") | (types.SequenceType(), "sequence"):
                pass
            case _:
                raise ValueError(f"A TensorFlow graph has no tensors for {types.brief(node)}.")
