"""What a form asks of its pieces. Each check names the piece at fault."""

from __future__ import annotations

from tfbackend.language import blocks, leaves, placements, type_analysis, type_checks, types, walks
from tfbackend.language.computation import ConcreteComputation, check_concrete
from tfbackend.mapreduce import signature


def check_tensorflow(name: str, piece: object) -> None:
    block = check_concrete(piece, f"`{name}`").to_building_block()
    if not (isinstance(block, blocks.CompiledComputation) and block.proto.HasField("tensorflow")):
        raise TypeError(f"`{name}` must be a `tff.tensorflow.computation`.")


def check_lambda(name: str, piece: object) -> None:
    block = check_concrete(piece, f"`{name}`").to_building_block()
    if not isinstance(block, blocks.Lambda):
        raise TypeError(f"`{name}` must be a `tff.federated_computation`.")
    if free := walks.FreeNames()(block):
        raise ValueError(f"`{name}` refers to `{min(free)}`, which it never binds.")


def parameters(name: str, function_type: types.Type, count: int) -> list[types.Type]:
    """The types of a function's `count` parameters."""
    return _fields(_function(name, function_type).parameter, count, f"`{name}` must take")


def results(name: str, function_type: types.Type, count: int) -> list[types.Type]:
    """The types of a function's `count` results."""
    return _fields(_function(name, function_type).result, count, f"`{name}` must return")


def parameter_names(function_type: types.FunctionType) -> list[str | None]:
    assert isinstance(function_type.parameter, types.StructType)
    return [name for name, _ in function_type.parameter.items()]


def placed_pair(function_type: types.Type, name: str) -> tuple[types.Type, types.Type]:
    """The member types of the parameter `<S@SERVER,{D}@CLIENTS>`."""
    state, data = parameters(name, function_type, 2)
    check_placed(state, placements.SERVER, f"The first parameter of `{name}`")
    check_placed(data, placements.CLIENTS, f"The second parameter of `{name}`")
    if any(getattr(leaf, "all_equal", False) for leaf in leaves.leaf_types(data)):
        raise TypeError(
            f"The second parameter of `{name}` must be free to differ between clients, "
            f"{{D}}@CLIENTS, but it is {types.brief(data)}."
        )
    return signature.member_type(state), signature.member_type(data)


def check_placed(nest: types.Type, placement: placements.PlacementLiteral, what: str) -> None:
    """Raises `TypeError` unless the type is at that placement, or is a nest of such types."""
    if not all(types.is_placed_at(leaf, placement) for leaf in leaves.leaf_types(nest)):
        raise TypeError(f"{what} must be placed at {placement}, but it is {types.brief(nest)}.")


def check_feeds(producer: str, given: types.Type, consumer: str, wanted: types.Type | None) -> None:
    """Raises `TypeError` unless what one piece gives is what the next one takes."""
    if wanted is None:
        raise TypeError(f"`{consumer}` takes nothing, but must take {types.brief(given)}.")
    type_checks.check_assignable(wanted, given, f"What `{producer}` gives to `{consumer}`")


def check_stays_at(
    name: str, piece: ConcreteComputation, placement: placements.PlacementLiteral
) -> None:
    """Raises `ValueError` if any value inside the piece has the other placement."""
    inner_types = {node.type_signature for node in walks.nodes(piece.to_building_block())}
    for inner in inner_types:
        for part in type_analysis.walk(inner):
            if isinstance(part, types.FederatedType) and part.placement is not placement:
                raise ValueError(f"`{name}` runs at {placement}, but holds {types.brief(part)}.")


def check_only_moves(
    name: str, piece: ConcreteComputation, target: placements.PlacementLiteral
) -> None:
    """Raises unless the piece only sends parts of its parameter to `target`, and returns them."""
    function = piece.to_building_block()
    assert isinstance(function, blocks.Lambda)
    body = function.result
    moves, result = (body.locals, body.result) if isinstance(body, blocks.Block) else ([], body)
    kind = "broadcast" if target is placements.CLIENTS else "aggregation"
    for _, move in moves:
        operator = move.function if isinstance(move, blocks.Call) else None
        if not (
            isinstance(operator, blocks.Intrinsic)
            and getattr(operator.intrinsic_def(), f"{kind}_kind")
        ):
            raise ValueError(f"`{name}` may hold only {kind}s, but it holds {move!s:.200}.")
        assert isinstance(move, blocks.Call) and move.argument is not None
        if not _is_selected_from(move.argument, function.parameter_name):
            raise TypeError(
                f"Each {kind} in `{name}` must take only literals and parts of the parameter, "
                f"but {operator.uri} takes {move.argument!s:.200}."
            )
    returned = list(result.children()) if isinstance(result, blocks.Struct) else None
    expected = [blocks.Reference(local, move.type_signature) for local, move in moves]
    if returned != expected:
        raise ValueError(f"`{name}` must return a struct of all its {kind}s, in their order.")


def _is_selected_from(operand: blocks.Node, parameter_name: str | None) -> bool:
    if isinstance(operand, blocks.Struct | blocks.Selection):
        return all(_is_selected_from(child, parameter_name) for child in operand.children())
    if isinstance(operand, blocks.Reference):
        return operand.name == parameter_name
    # `federated_aggregate` and `federated_select` take functions.
    return isinstance(operand, blocks.Literal | blocks.Lambda | blocks.CompiledComputation)


def _function(name: str, function_type: object) -> types.FunctionType:
    if not isinstance(function_type, types.FunctionType):
        raise TypeError(f"`{name}` must be a FunctionType, not {function_type!r:.80}.")
    return function_type


def _fields(struct: types.Type | None, count: int, demand: str) -> list[types.Type]:
    if not isinstance(struct, types.StructType) or len(struct) != count:
        raise TypeError(f"{demand} {count} values, not {types.brief(struct)}.")
    return list(struct.children())
