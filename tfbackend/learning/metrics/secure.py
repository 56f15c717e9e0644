"""Secure sums of metrics' totals, each within its own range if it has one."""

import collections
import math
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tfbackend.aggregators import checks, secure as secure_sums
from tfbackend.aggregators.exact import ExactSecureSumFactory
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.language import leaves, structure, types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.templates.estimation import EstimationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

Range = tuple[Any, Any]

_UNBOUNDED = (-math.inf, math.inf)


class SecureSumFactory(UnweightedAggregationFactory):
    """Sums metrics' totals securely. Totals with one range and dtype share a sum.

    Args:
        metric_value_ranges: Shaped like the totals, with a `(lower, upper)` pair for each tensor,
            to which each client's total is clipped. A bound may be infinite. A tensor whose pair
            is missing or None is neither clipped nor quantized.
    """

    def __init__(self, metric_value_ranges: Any = None) -> None:
        self._ranges = metric_value_ranges

    def create(self, local_unfinalized_metrics_type: types.Type) -> AggregationProcess:
        return _build_secure_sum(local_unfinalized_metrics_type, self._ranges)


def create_default_secure_sum_quantization_ranges(
    local_unfinalized_metrics_type: types.Type,
    lower_bound: float = -math.inf,
    upper_bound: float = math.inf,
    use_auto_tuned_bounds_for_float_values: bool = True,
) -> Any:
    """Returns a `(lower, upper)` pair for each tensor of the totals. By default none clips.

    Args:
        local_unfinalized_metrics_type: The type of one client's totals.
        lower_bound: The least that a client's total counts as.
        upper_bound: The most that it counts as.
        use_auto_tuned_bounds_for_float_values: Whether floats are summed at any size, so that the
            two bounds hold for integers alone.
    """
    totals_type, bounds = local_unfinalized_metrics_type, (lower_bound, upper_bound)
    tensors = checks.tensor_leaves(totals_type, "A secure sum of metrics")
    ranges = [_fitted(bounds, tensor) for tensor in tensors]
    if use_auto_tuned_bounds_for_float_values:
        floats = [checks.is_float(tensor.dtype) for tensor in tensors]
        if all(floats) and bounds != _UNBOUNDED:
            warnings.warn(
                f"The bounds {bounds} clip nothing, as every total is a float. To clip floats, "
                "pass use_auto_tuned_bounds_for_float_values=False.",
                stacklevel=2,
            )
        ranges = [_UNBOUNDED if free else each for free, each in zip(floats, ranges, strict=True)]
    return leaves.pack_value(ranges, totals_type)


def _build_secure_sum(totals_type: types.Type, ranges: Any) -> AggregationProcess:
    tensors = checks.tensor_leaves(totals_type, "A secure sum of metrics")
    paths = leaves.leaf_paths(totals_type)
    members: dict[tuple[Any, ...], list[int]] = collections.defaultdict(list)
    for position, given in enumerate(_given_ranges(ranges, totals_type)):
        bounds = _fitted(given or _UNBOUNDED, tensors[position])
        members[*bounds, tensors[position].dtype.name].append(position)
    positions = dict(zip(_names(list(members)), members.values(), strict=True))

    @tensorflow_computation(totals_type)
    def group(totals: Any) -> Any:
        flat = leaves.flatten_value(totals, totals_type)
        return tuple([flat[position] for position in each] for each in positions.values())

    @tensorflow_computation(group.type_signature.result)
    def ungroup(groups: Any) -> Any:
        flat: dict[int, Any] = {}
        for each, values in zip(positions.values(), groups, strict=True):
            flat.update(zip(each, values, strict=True))
        return leaves.pack_value([flat[position] for position in sorted(flat)], totals_type)

    sums = {
        name: _summation(lower, upper, [paths[i] for i in positions[name]]).create(group_type)
        for name, (lower, upper, _), group_type in zip(
            positions, members, group.type_signature.result, strict=True
        )
    }

    def start() -> Any:
        return collections.OrderedDict((name, each.initialize()) for name, each in sums.items())

    def step(state: Any, totals: Any) -> tuple[Any, Any, Any]:
        groups = operators.federated_map(group, totals)
        outputs = {name: sums[name].next(state[name], groups[i]) for i, name in enumerate(sums)}
        return (
            collections.OrderedDict((name, each.state) for name, each in outputs.items()),
            operators.federated_map(ungroup, [each.result for each in outputs.values()]),
            collections.OrderedDict((name, each.measurements) for name, each in outputs.items()),
        )

    return build_process(start, step, totals_type)


def _summation(lower: Any, upper: Any, names: list[str]) -> UnweightedAggregationFactory:
    """Quantizing needs both bounds."""
    if not isinstance(upper, EstimationProcess) and math.isinf(upper - lower):
        return ExactSecureSumFactory(lower, upper, names)
    return secure_sums.SecureSumFactory(upper, lower)


def _fitted(bounds: Range, tensor: types.TensorType) -> Range:
    """The bounds as integers for an integer tensor, and as floats for a float one."""
    lower, upper = bounds
    if isinstance(upper, EstimationProcess):
        return lower, upper
    upper = checks.number(upper, "An upper bound")
    lower = -upper if lower is None else checks.number(lower, "A lower bound")
    if checks.is_integer(tensor.dtype):
        lower = math.ceil(lower) if math.isfinite(lower) else lower
        upper = math.floor(upper) if math.isfinite(upper) else upper
    elif not checks.is_float(tensor.dtype):
        raise TypeError(f"Only integers and floats can be summed securely; got {tensor}.")
    if not lower < upper:
        raise ValueError(f"The range {bounds} must hold more than one value of type {tensor}.")
    return lower, upper


def _given_ranges(ranges: Any, totals_type: types.Type) -> list[Range | None]:
    """The user's range, or None, for each leaf."""
    is_sequence = isinstance(ranges, Sequence)
    is_pair = is_sequence and len(ranges) == 2
    if ranges is None or (is_pair and isinstance(ranges[1], numbers.Real | EstimationProcess)):
        return [ranges and tuple(ranges)] * len(leaves.leaf_types(totals_type))
    if isinstance(totals_type, types.StructType):
        names = structure.name_list(totals_type)
        if isinstance(ranges, Mapping) and set(ranges) <= set(names):
            ranges = [ranges.get(name) for name in names]
        if isinstance(ranges, Sequence) and len(ranges) == len(totals_type):
            pairs = zip(ranges, totals_type, strict=True)
            return [each for pair in pairs for each in _given_ranges(*pair)]
    raise TypeError(
        f"The ranges {ranges!r} do not fit totals of type {types.brief(totals_type)}. Give a "
        "(lower, upper) pair, or None, for each tensor."
    )


def _names(keys: list[tuple[Any, ...]]) -> list[str]:
    """Names each sum "lower/upper/dtype"."""
    names: list[str] = []
    for key in keys:
        parts = (
            "default_estimation_process" if isinstance(k, EstimationProcess) else k for k in key
        )
        name = "/".join(map(str, parts))
        names.append(f"{name}/{len(names)}" if name in names else name)
    return names
