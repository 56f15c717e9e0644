"""The rewrites of Grappler's that change a value by more than rounding, by the op they start from.

Each needs to see either the op that made an input, or that an input is a constant.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np


def names(text: str) -> frozenset[str]:
    """The op names in a text, which are separated by white space."""
    return frozenset(text.split())


SUMS = names("AccumulateNV2 Add AddN AddV2 BiasAdd BiasAddV1 Sub")
PRODUCTS = names("Mul MulNoNan")
QUOTIENTS = names("Div FloorDiv RealDiv TruncateDiv Xdivy")
ARITHMETIC = SUMS | PRODUCTS | QUOTIENTS
MONOTONIC = names(
    """Acos Acosh Asin Asinh Atan Atanh Ceil Elu Erf Erfc Exp Expm1 Floor Log Log1p Neg Relu Relu6
    Rint Rsqrt Selu Sigmoid Sign Sinh Softplus Softsign Sqrt Tanh"""
)
MATRIX_PRODUCTS = names("BatchMatMul BatchMatMulV2 BatchMatMulV3 MatMul SparseMatMul")
_CONVOLUTIONS = names("Conv2D Conv3D DepthwiseConv2dNative")
_BATCH_NORMS = names("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
_RECIPROCALS = names("Inv Reciprocal")
_EXTREMES = names(
    """ArgMax ArgMin Max MaxPool MaxPool3D MaxPoolV2 MaxPoolWithArgmax Min SegmentMax SegmentMaxV2
    SegmentMin SegmentMinV2 UnsortedSegmentMax UnsortedSegmentMin"""
)
REARRANGEMENTS = names(
    """BatchToSpace BatchToSpaceND DepthToSpace ExpandDims InvertPermutation Reshape Reverse
    ReverseV2 Roll SpaceToBatch SpaceToBatchND SpaceToDepth Squeeze Transpose"""
)


@dataclasses.dataclass(frozen=True)
class Hazard:
    """What an op must not be seen to take.

    Attributes:
        producers: The ops whose results it must not take directly.
        constants: Tells, from its position and value, whether a constant input must be hidden.
            None if no constant need be.
        floats_only: The rewrite is exact on integers.
        fence: The op that makes the fence.
    """

    producers: frozenset[str] = frozenset()
    constants: Callable[[int, np.ndarray], bool] | None = None
    floats_only: bool = True
    fence: str = "Identity"


def _is_zero(_: int, value: np.ndarray) -> bool:
    return not (value != 0).any()


def _is_not_squaring(position: int, value: np.ndarray) -> bool:
    return position == 1 and not (value == 2).all()


def _is_any(_: int, __: np.ndarray) -> bool:
    return True


def _each(ops: frozenset[str], hazard: Hazard) -> dict[str, Hazard]:
    return dict.fromkeys(ops, hazard)


HAZARDS: dict[str, Hazard] = {
    # Regroups `(1 - p) + 1e-8`, factors `a / 2 + b / 2`, makes `exp(x) - 1` into `expm1`, and
    # takes `0 - x` for `-x`, whose zero has the other sign. oneDNN's GELU and layer normalisation
    # match sums of products, with constants that are only close to theirs.
    **_each(SUMS, Hazard(ARITHMETIC | {"Exp"}, _is_zero)),
    # Regroups `(x * 1e30) * 1e-30`, moves a factor into a convolution, and takes `NaN * 0` for 0.
    **_each(PRODUCTS, Hazard(ARITHMETIC | _CONVOLUTIONS, _is_zero)),
    **_each(_CONVOLUTIONS, Hazard(ARITHMETIC - {"BiasAdd"})),
    **_each(MATRIX_PRODUCTS, Hazard(constants=_is_zero)),
    # Multiplies by a reciprocal, so that `41 / 41 < 1`, and takes `0 / 0` for 0.
    **_each(QUOTIENTS, Hazard(ARITHMETIC | {"Sqrt"}, _is_any)),
    # Takes `1 / (1 / 7)` for 7, and powers for roots and reciprocals, which differ at 0 and -inf.
    **_each(_RECIPROCALS, Hazard(_RECIPROCALS, floats_only=False)),
    "Pow": Hazard(constants=_is_not_squaring),
    # Makes `log1p` and `log_softmax`, which are not 0 or -inf where the original is.
    "Log": Hazard(SUMS | {"Softmax"}),
    # Takes `~(x >= 0)` for `x < 0`, which differs at NaN.
    "LogicalNot": Hazard(names("Greater GreaterEqual Less LessEqual"), floats_only=False),
    # Reduces first, so that `max(sqrt(x))` loses its NaN and `argmax(relu(x))` its ties.
    **_each(_EXTREMES, Hazard(MONOTONIC, floats_only=False)),
    # oneDNN takes `maximum(x, 2 * x)` for a leaky ReLU, and its fused ReLU turns NaN into 0.
    "Maximum": Hazard(ARITHMETIC),
    **_each(names("Relu Relu6"), Hazard(SUMS | _BATCH_NORMS)),
    # Scales before it subtracts the mean, which cancels badly when the mean is large. This one
    # asks shape inference for the constants, which follows them through an `Identity`.
    **_each(_BATCH_NORMS, Hazard(constants=_is_any, fence="Snapshot")),
    # Takes these for casts, which may change places with a rearrangement.
    **_each(names("Bucketize HistogramFixedWidth"), Hazard(REARRANGEMENTS, floats_only=False)),
    # Folds their random draws, so that every client gets the same.
    **_each(
        names("FractionalAvgPool FractionalMaxPool"), Hazard(constants=_is_any, floats_only=False)
    ),
    # Joins two into one, which has another shape.
    "Bitcast": Hazard(names("Bitcast"), floats_only=False),
}
