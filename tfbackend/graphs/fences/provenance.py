"""What Grappler could come to know of a tensor, once it has inlined, folded and simplified.

The answers err on the side of knowing more, which at worst costs a fence that is not needed.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.graphs import function_names, private
from tfbackend.graphs.fences import hazards
from tfbackend.graphs.fences.hazards import names

# Grappler makes no constant of over 100 KiB, unless its inputs were as large.
_MAX_FOLDED_ELEMENTS = 100 * 1024 // np.dtype(np.complex128).itemsize

_COPIES = names("DeepCopy Identity PreventGradient Snapshot StopGradient")
_NO_LARGER_THAN_FIRST_INPUT = _COPIES | names(
    """All Any Cast EnsureShape ExpandDims Max Mean Min Prod Reshape ReverseV2 Slice Squeeze
    StridedSlice Sum Transpose"""
)
# Each may be dropped, or moved, so that its reader gets its first input.
_MAY_PASS_FIRST_INPUT = (
    (_NO_LARGER_THAN_FIRST_INPUT - {"EnsureShape"})
    | hazards.REARRANGEMENTS
    | names(
        """Bitcast BroadcastTo CheckNumerics Conj ConjugateTranspose Enter Exit Invert LogicalNot
        MirrorPad Neg Pad PadV2 PlaceholderWithDefault Print RandomShuffle SplitV Switch Tile
        Unpack"""
    )
)
_JOINS = names("AddN Concat ConcatV2 Pack")
_MAY_PASS_ANY_INPUT = _JOINS | names(
    "Fill IdentityN LogicalAnd LogicalOr Merge Select SelectV2 Split StatelessWhile While"
)
_READ_ONLY_SHAPES = names("OnesLike Rank Shape ShapeN Size TensorListLength ZerosLike")
_NO_LARGER_THAN_PRODUCT = (
    hazards.ARITHMETIC
    | hazards.MONOTONIC
    | names("Abs Cos GatherV2 MatMul Maximum Minimum Pow Reciprocal Round Sin Square")
)


class Kind(enum.Enum):
    """Whether Grappler will find a tensor to be a constant."""

    CONSTANT = enum.auto()
    MAYBE_CONSTANT = enum.auto()
    DATA = enum.auto()


@dataclasses.dataclass(frozen=True)
class Provenance:
    """Where a tensor comes from.

    Attributes:
        kind: Whether it is a constant.
        producers: The ops that may end up making it; None for any op.
        size: For a constant, the most elements that it can have.
        literal: For a constant that is written in the graph, its `TensorProto`.
    """

    kind: Kind
    producers: frozenset[str] | None = frozenset()
    size: int = 0
    literal: Any = None

    @functools.cached_property
    def value(self) -> np.ndarray | None:
        return None if self.literal is None else tf.make_ndarray(self.literal)

    def may_come_from(self, ops: frozenset[str]) -> bool:
        return bool(ops) and (self.producers is None or not ops.isdisjoint(self.producers))


DATA = Provenance(Kind.DATA)
UNKNOWN = Provenance(Kind.MAYBE_CONSTANT, None)


def is_inexact(node: Any) -> bool:
    """Whether the op computes on floating-point or complex numbers."""
    dtypes = [tf.as_dtype(node.attr[key].type) for key in ("T", "Ta", "Tb") if key in node.attr]
    return any(dtype.is_floating or dtype.is_complex for dtype in dtypes)


def of_node(node: Any, inputs: Sequence[Provenance]) -> Provenance:
    """The provenance of a node's outputs, given that of its inputs."""
    op = node.op
    if op == "Const":
        literal = node.attr["value"].tensor
        size = math.prod(dimension.size for dimension in literal.tensor_shape.dim)
        return Provenance(Kind.CONSTANT, size=size, literal=literal)
    if op in _COPIES:
        return inputs[0]
    signature = private.op_def_registry.get(op)
    is_call = signature is None or any(function_names.function_references(node))
    if is_call and op not in _MAY_PASS_ANY_INPUT:
        return UNKNOWN
    passed = _passed_inputs(node, inputs)
    producers = _union([frozenset({op}), *(each.producers for each in passed)])
    if (size := _folded_size(op, inputs)) is not None:
        literal = _cast(inputs[0].value, node) if op == "Cast" else None
        return Provenance(Kind.CONSTANT, producers, size, literal)
    is_data = _is_data(node, inputs, passed, signature.is_stateful)
    return Provenance(Kind.DATA if is_data else Kind.MAYBE_CONSTANT, producers)


def _cast(value: np.ndarray | None, node: Any) -> Any:
    """Python's integers reach float ops through a cast, as in `tf.range(5.0)`."""
    dtype = tf.as_dtype(node.attr["DstT"].type)
    if value is None or value.dtype.kind != "i" or dtype not in (tf.float32, tf.float64, tf.int64):
        return None
    return tf.make_tensor_proto(value.astype(dtype.as_numpy_dtype))


def _passed_inputs(node: Any, inputs: Sequence[Provenance]) -> Sequence[Provenance]:
    """The inputs that may take the place of the node's result."""
    if node.op in _MAY_PASS_FIRST_INPUT:
        return inputs[:1]
    if node.op in _MAY_PASS_ANY_INPUT:
        return inputs[:-1] if node.op == "ConcatV2" else inputs
    if node.op in hazards.ARITHMETIC | {"Pow"} and not is_inexact(node):
        return inputs  # As in `x + 0` and `x * 0`, which nothing fences on integers.
    if node.op in hazards.PRODUCTS:
        return [each for each, other in zip(inputs, inputs[::-1], strict=True) if _is_one(other)]
    return []


def _is_one(tensor: Provenance) -> bool:
    return tensor.value is not None and bool((tensor.value == 1).all())


def _is_data(
    node: Any, inputs: Sequence[Provenance], passed: Sequence[Provenance], is_stateful: bool
) -> bool:
    if passed:
        return all(each.kind is Kind.DATA for each in passed)
    if node.op in _READ_ONLY_SHAPES:
        return False
    return is_stateful or not inputs or any(each.kind is Kind.DATA for each in inputs)


def _union(producers: Sequence[frozenset[str] | None]) -> frozenset[str] | None:
    known = [each for each in producers if each is not None]
    return frozenset().union(*known) if len(known) == len(producers) else None


def _folded_size(op: str, inputs: Sequence[Provenance]) -> int | None:
    """The most elements in the op's result, if Grappler is sure to evaluate it."""
    if not inputs or any(each.kind is not Kind.CONSTANT for each in inputs):
        return None
    sizes = [each.size for each in inputs]
    if op in _NO_LARGER_THAN_FIRST_INPUT:
        size = sizes[0]
    elif op in _JOINS:
        size = sum(sizes)
    elif op in _NO_LARGER_THAN_PRODUCT:
        size = math.prod(sizes)
    elif op == "Fill" and inputs[0].value is not None:
        size = math.prod(inputs[0].value.ravel().tolist())
    elif op == "Range" and all(each.value is not None for each in inputs):
        start, limit, delta = (np.float64(each.value) for each in inputs)
        size = abs(limit - start) / abs(delta) + 1 if delta else math.inf
    else:
        return None
    is_small = size <= _MAX_FOLDED_ELEMENTS or (op != "Cast" and size <= max(sizes))
    return int(size) if is_small else None
