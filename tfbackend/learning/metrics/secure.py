"""Secure sums of metrics' totals. A bound that the user gives clips, and a default does not."""

import collections
import math
import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfbackend.aggregators import checks, secure as secure_sums
from tfbackend.aggregators.exact import ExactSecureSumFactory
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.language import leaves, structure, types
from tfbackend.learning.model_update_aggregator import nominal_secure_bound
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.templates.estimation import EstimationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

Range = tuple[Any, Any]


class _Default:
    """Marks a bound that nobody chose. It names its group and is reported, but clips nothing."""


class _DefaultInt(int, _Default):
    pass


class _DefaultFloat(float, _Default):
    pass


class _DefaultEstimator(EstimationProcess, _Default):
    def __init__(self) -> None:
        bound = nominal_secure_bound()
        super().__init__(bound.initialize, bound.next, bound.report)


_LOWER_BOUND = _DefaultInt(0)
_UPPER_BOUND = _DefaultInt(2**20 - 1)


class SecureSumFactory(UnweightedAggregationFactory):
    """Sums metrics' totals securely. Totals with one range and dtype share a sum.

    Args:
        metric_value_ranges: Shaped like the totals, with a `(lower, upper)` pair for each tensor,
            to which each client's total is clipped. A bound may be infinite. A tensor whose pair
            is missing or None gets `create_default_secure_sum_quantization_ranges`, and so is
            neither clipped nor quantized.
    """

    def __init__(self, metric_value_ranges: Any = None) -> None:
        self._ranges = metric_value_ranges

    def create(self, local_unfinalized_metrics_type: types.Type) -> AggregationProcess:
        return build_secure_sum(local_unfinalized_metrics_type, self._ranges, adapts=True)


def create_default_secure_sum_quantization_ranges(
    local_unfinalized_metrics_type: types.Type,
    lower_bound: float = _LOWER_BOUND,
    upper_bound: float = _UPPER_BOUND,
    use_auto_tuned_bounds_for_float_values: bool = True,
) -> Any:
    """Returns a `(lower, upper)` pair for each tensor of the totals.

    Only a bound that you pass clips. The defaults keep their meaning inside the pairs, so the
    result can be edited and passed on as `metric_value_ranges`.

    Args:
        local_unfinalized_metrics_type: The type of one client's totals.
        lower_bound: The least that a client's total counts as.
        upper_bound: The most that it counts as.
        use_auto_tuned_bounds_for_float_values: Whether floats get `(None, estimation process)`,
            which clips nothing, so that the two bounds hold for integers alone.
    """
    totals_type, bounds = local_unfinalized_metrics_type, (lower_bound, upper_bound)
    tensors = checks.tensor_leaves(totals_type, "A secure sum of metrics")
    adapts = use_auto_tuned_bounds_for_float_values
    ranges = _default_ranges(tensors, bounds, adapts)
    if adapts and any(map(_clips, bounds)) and all(checks.is_float(x.dtype) for x in tensors):
        warnings.warn(
            f"The bounds {bounds} clip nothing, as every total is a float. To clip floats, "
            "pass use_auto_tuned_bounds_for_float_values=False.",
            stacklevel=2,
        )
    return leaves.pack_value(ranges, totals_type)


def build_secure_sum(totals_type: types.Type, ranges: Any, adapts: bool) -> AggregationProcess:
    """`SecureSumFactory`'s process. Unless it `adapts`, every default range is fixed."""
    tensors = checks.tensor_leaves(totals_type, "A secure sum of metrics")
    paths = leaves.leaf_paths(totals_type)
    defaults = _default_ranges(tensors, (_LOWER_BOUND, _UPPER_BOUND), adapts)
    given = _given_ranges(ranges, totals_type)
    bounds = [_fitted(a or b, x) for a, b, x in zip(given, defaults, tensors, strict=True)]
    members: dict[tuple[Any, ...], list[int]] = collections.defaultdict(list)
    for position in _alphabetical(totals_type):
        members[*map(_identity, bounds[position]), tensors[position].dtype].append(position)
    keys = [(*bounds[first], tensors[first].dtype.name) for first, *_ in members.values()]
    positions = dict(zip(_names(keys), members.values(), strict=True))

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
            positions, keys, group.type_signature.result, strict=True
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

    return build_process(start, step, totals_type, value_name="client_local_unfinalized_metrics")


def _summation(lower: Any, upper: Any, names: list[str]) -> UnweightedAggregationFactory:
    """Quantizing needs both bounds from the user."""
    if isinstance(upper, EstimationProcess):
        if lower is None and isinstance(upper, _Default):
            return ExactSecureSumFactory(upper, names=names)
    elif not all(clips := (_clips(lower), _clips(upper))):
        return ExactSecureSumFactory((lower, upper), clips, names)
    return secure_sums.SecureSumFactory(upper, lower)


def _clips(bound: float) -> bool:
    return not isinstance(bound, _Default) and math.isfinite(bound)


def _identity(bound: Any) -> Any:
    """Equal for bounds that can share a sum. A default cannot with the same number of a user's."""
    return type(bound), None if isinstance(bound, _DefaultEstimator) else bound


def _alphabetical(totals_type: types.Type) -> list[int]:
    """The leaves' positions with each mapping sorted by key, which is TFF's order of the groups."""

    def join(node: types.StructType, fields: Any) -> list[int]:
        if issubclass(node.python_container or dict, Mapping) and all(name for name, _ in fields):
            fields = sorted(fields)
        return [position for _, positions in fields for position in positions]

    count = len(leaves.leaf_types(totals_type))
    return leaves.fold(([position] for position in range(count)), totals_type, join)


def _default_ranges(
    tensors: Sequence[types.TensorType], bounds: Range, adapts: bool
) -> list[Range]:
    fixed = [_fitted(bounds, tensor) for tensor in tensors]
    if not adapts:
        return fixed
    estimated = None, _DefaultEstimator()
    pairs = zip(tensors, fixed, strict=True)
    return [estimated if checks.is_float(tensor.dtype) else each for tensor, each in pairs]


def _fitted(bounds: Range, tensor: types.TensorType) -> Range:
    """The bounds as integers for an integer tensor, and as floats for a float one."""
    lower, upper = bounds
    if isinstance(upper, EstimationProcess):
        return lower, upper
    is_integer = checks.is_integer(tensor.dtype)
    if not is_integer and not checks.is_float(tensor.dtype):
        raise TypeError(f"Only integers and floats can be summed securely; got {tensor}.")

    def fit(number: float, rounded: Callable[[float], int], source: Any) -> float:
        if isinstance(source, _Default):
            return _DefaultInt(number) if is_integer else _DefaultFloat(number)
        return rounded(number) if is_integer and math.isfinite(number) else number

    most = checks.number(upper, "An upper bound")
    least = -most if lower is None else checks.number(lower, "A lower bound")
    lower = fit(least, math.ceil, upper if lower is None else lower)
    upper = fit(most, math.floor, upper)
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
