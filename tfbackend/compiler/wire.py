"""Serializing a computation so that it can be read back."""

from __future__ import annotations

from tfbackend.compiler import call_dominant
from tfbackend.language import blocks, serialization
from tfbackend.language.computation import Computation, check_concrete
from tfbackend.protos import computation_pb2

# Protobuf parses messages nested up to 100 deep, and each node takes at least two levels.
_DEEPEST_TREE = 50


def serialize_computation(computation: Computation) -> computation_pb2.Computation:
    """The computation as a `Computation` message, which TensorFlow Federated can also run.

    A tree too deep for protobuf's parsers is written in call-dominant form, which is flat.
    """
    block = check_concrete(computation, "computation").to_building_block()
    if not _is_deeper_than(block, _DEEPEST_TREE):
        proto = serialization.to_proto(block)
        if _can_be_parsed(proto):
            return proto
    return serialization.to_proto(call_dominant.to_call_dominant(block))


def _is_deeper_than(block: blocks.Node, depth: int) -> bool:
    level = [block]
    for _ in range(depth):
        level = list({id(child): child for node in level for child in node.children()}.values())
    return bool(level)


def _can_be_parsed(proto: computation_pb2.Computation) -> bool:
    try:
        serialization.parse(proto.SerializeToString())
    except ValueError:
        return False
    return True
