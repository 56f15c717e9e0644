"""What each intrinsic means, said as plainly as NumPy allows."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfbackend.language import dtypes, intrinsics, leaves, types
from tfbackend.runtime import reference_values as values
from tfbackend.runtime.reference_values import Each, Same, SequenceValue


@dataclasses.dataclass(frozen=True)
class Setting:
    """What an intrinsic needs besides its argument.

    The two types are `Any` because each intrinsic knows their classes.
    """

    parameter_type: Any
    result_type: Any
    num_clients: int
    call: Callable[[Any, Any], Any]

    def members(self, value: Same | Each) -> list[Any]:
        return values.members(value, self.num_clients)


def _same(setting: Setting, value: Any) -> Same:
    return Same(value)


def _broadcast(setting: Setting, value: Same) -> Same:
    return value


def _apply(setting: Setting, argument: tuple[Any, Same]) -> Same:
    fn, value = argument
    return Same(setting.call(fn, value.member))


def _map(setting: Setting, argument: tuple[Any, Same | Each]) -> Each:
    fn, value = argument
    return Each([setting.call(fn, member) for member in setting.members(value)])


def _eval_at_server(setting: Setting, fn: Any) -> Same:
    return Same(setting.call(fn, None))


def _eval_at_clients(setting: Setting, fn: Any) -> Each:
    return Each([setting.call(fn, None) for _ in range(setting.num_clients)])


def _zip_at_server(setting: Setting, struct: Any) -> Same:
    placed = values.flatten(struct)
    return Same(values.nest([value.member for value in placed], setting.parameter_type))


def _zip_at_clients(setting: Setting, struct: Any) -> Each:
    columns = [setting.members(value) for value in values.flatten(struct)]
    rows = ([column[client] for column in columns] for client in range(setting.num_clients))
    return Each([values.nest(row, setting.parameter_type) for row in rows])


def _aggregate(setting: Setting, argument: tuple[Any, ...]) -> Same:
    value, accumulator, accumulate, _, report = argument
    for member in setting.members(value):
        accumulator = setting.call(accumulate, (accumulator, member))
    return Same(setting.call(report, accumulator))


def _select(setting: Setting, argument: tuple[Any, ...]) -> Each:
    keys, _, table, select = argument

    def selected(client_keys: np.ndarray) -> SequenceValue:
        parts = [setting.call(select, (table.member, np.asarray(key))) for key in client_keys]
        return SequenceValue(setting.result_type.member.element, parts)

    return Each([selected(client_keys) for client_keys in setting.members(keys)])


def _sequence_map(setting: Setting, argument: tuple[Any, SequenceValue]) -> SequenceValue:
    fn, sequence = argument
    mapped = [setting.call(fn, element) for element in sequence.elements()]
    return SequenceValue(setting.result_type.element, mapped)


def _sequence_reduce(setting: Setting, argument: tuple[SequenceValue, Any, Any]) -> Any:
    sequence, state, step = argument
    for element in sequence.elements():
        state = setting.call(step, (state, element))
    return state


# Reductions, which treat each tensor of a struct by itself.

_Reduce = Callable[[Sequence[np.ndarray], Any], Any]


def _leafwise(reduce: _Reduce, items: Iterable[Any], item_type: types.Type) -> Any:
    rows = [values.flatten(item) for item in items]
    with np.errstate(all="ignore"):
        reduced = [
            np.asarray(reduce([row[index] for row in rows], leaf))
            for index, leaf in enumerate(leaves.leaf_types(item_type))
        ]
    return values.nest(reduced, item_type)


def _fold(combine: Any, identity: Any, tensors: Sequence[np.ndarray], leaf: Any) -> np.ndarray:
    if not tensors:
        return np.full([size or 0 for size in leaf.shape or ()], identity, leaf.dtype)
    return functools.reduce(combine, tensors)


def _total(tensors: Sequence[np.ndarray], leaf: Any) -> np.ndarray:
    return _fold(np.add, 0, tensors, leaf)


def _widest(dtype: np.dtype) -> Any:
    """The dtype in which an answer owes as little as it can to rounding, and cannot wrap."""
    return {"c": np.complex128, "f": np.float64}.get(dtypes.kind(dtype), object)


def _true_total(operator: str, tensors: Sequence[np.ndarray], leaf: Any) -> np.ndarray:
    wide = _widest(leaf.dtype)
    total = np.asarray(_total([tensor.astype(wide) for tensor in tensors], leaf), wide)
    if leaf.dtype.kind in "iu":
        lowest, highest = _limits(leaf.dtype)
        if np.any((total < lowest) | (total > highest)):
            raise ValueError(dtypes.overflow_message(operator, leaf.dtype))
    return total.astype(leaf.dtype)


def _limits(dtype: np.dtype) -> tuple[Any, Any]:
    if dtypes.kind(dtype) == "f":
        return -np.inf, np.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _least(tensors: Sequence[np.ndarray], leaf: Any) -> np.ndarray:
    return _fold(np.minimum, _limits(leaf.dtype)[1], tensors, leaf)


def _greatest(tensors: Sequence[np.ndarray], leaf: Any) -> np.ndarray:
    return _fold(np.maximum, _limits(leaf.dtype)[0], tensors, leaf)


def _over_clients(reduce: _Reduce, setting: Setting, value: Same | Each) -> Same:
    return Same(_leafwise(reduce, setting.members(value), setting.result_type.member))


def _sequence_sum(setting: Setting, sequence: SequenceValue) -> Any:
    total = functools.partial(_true_total, "sequence_sum")
    return _leafwise(total, sequence.elements(), setting.result_type)


def _sum(setting: Setting, value: Same | Each) -> Same:
    return _over_clients(functools.partial(_true_total, "federated_sum"), setting, value)


def _weighted_mean(setting: Setting, argument: tuple[Same | Each, Same | Each]) -> Same:
    value, weight = argument
    weights = setting.members(weight)

    def mean(tensors: Sequence[np.ndarray], leaf: Any) -> np.ndarray:
        wide = _widest(leaf.dtype)
        weighted = [t.astype(wide) * w.astype(wide) for t, w in zip(tensors, weights, strict=True)]
        total = _total(weighted, types.TensorType(wide, leaf.shape))
        return np.asarray(total / np.sum(np.array(weights, wide))).astype(leaf.dtype)

    return _over_clients(mean, setting, value)


def _mean(setting: Setting, value: Same | Each) -> Same:
    return _weighted_mean(setting, (value, Same(np.ones(()))))


def _secure(
    total: Callable[[Sequence[np.ndarray], Any], Any], setting: Setting, argument: tuple[Any, Any]
) -> Same:
    """Sums in Python's integers, which cannot wrap, with each tensor under its own setting."""
    value, parameter = argument
    parameters = iter(_spread(parameter, setting.result_type.member))

    def reduce(tensors: Sequence[np.ndarray], leaf: Any) -> np.ndarray:
        own = np.asarray(next(parameters)).astype(object)
        exact = np.asarray(total([tensor.astype(object) for tensor in tensors], own), object)
        if np.any(exact > np.iinfo(leaf.dtype).max):
            raise ValueError(
                f"A secure sum of {np.max(exact)} is too large for {leaf.dtype}. Use a wider dtype."
            )
        return exact.astype(leaf.dtype) if tensors else _total([], leaf)

    return _over_clients(reduce, setting, value)


def _spread(parameter: Any, member_type: types.Type) -> list[np.ndarray]:
    """A parameter for each leaf. A lone one serves all the leaves of a struct."""
    if not isinstance(parameter, tuple):
        return [parameter] * len(leaves.leaf_types(member_type))
    fields = zip(parameter, member_type.children(), strict=True)
    return [leaf for field, field_type in fields for leaf in _spread(field, field_type)]


def _bounded_total(tensors: Sequence[np.ndarray], max_input: Any) -> Any:
    for client, tensor in enumerate(tensors):
        outside = np.asarray((tensor < 0) | (tensor > max_input), bool)
        if outside.any():
            raise ValueError(
                f"Client {client} gave a secure sum the value {tensor[outside].flat[0]}, which is "
                f"outside 0 to {max_input}. Clip the values or raise the bound."
            )
    return sum(tensors)


def _bitwidth_total(tensors: Sequence[np.ndarray], bitwidth: Any) -> Any:
    if np.any(bitwidth < 0):
        raise ValueError(f"A secure sum's bitwidth cannot be negative, but it is {bitwidth}.")
    return _bounded_total(tensors, 2 ** np.minimum(bitwidth, 64, dtype=object) - 1)


def _modular_total(tensors: Sequence[np.ndarray], modulus: Any) -> Any:
    if np.any(modulus <= 0):
        raise ValueError(f"A secure sum's modulus must be positive, but it is {modulus}.")
    return sum(tensors) % modulus


def _generic(operation: np.ufunc, setting: Setting, operands: tuple[Any, Any]) -> Any:
    return _combined(operation, *operands, setting.num_clients)


def _combined(operation: np.ufunc, left: Any, right: Any, num_clients: int) -> Any:
    """Applies an operation leaf by leaf. `right` may also be one value for all of a struct."""
    if isinstance(left, tuple):
        rights = right if isinstance(right, tuple) else [right] * len(left)
        parts = zip(left, rights, strict=True)
        return tuple(_combined(operation, a, b, num_clients) for a, b in parts)
    if isinstance(left, Same | Each):
        right = right if isinstance(right, Same | Each) else Same(right)
        if isinstance(left, Same) and isinstance(right, Same):
            return Same(_combined(operation, left.member, right.member, num_clients))
        pairs = zip(*(values.members(each, num_clients) for each in (left, right)), strict=True)
        return Each([_combined(operation, a, b, num_clients) for a, b in pairs])
    with np.errstate(all="ignore"):
        # The result has the left type, so a quotient of integers raises here.
        return operation(left, right, out=np.empty_like(left), casting="same_kind")


def generic_zero(value_type: types.Type) -> Any:
    """The zero of a type whose shapes are known."""

    def of_leaf(leaf: Any) -> Any:
        if isinstance(leaf, types.FederatedType):
            return Same(generic_zero(leaf.member))
        return np.zeros(leaf.shape, leaf.dtype)

    return values.nest(map(of_leaf, leaves.leaf_types(value_type)), value_type)


MEANINGS: dict[str, Callable[[Setting, Any], Any]] = {
    intrinsics.FEDERATED_AGGREGATE.uri: _aggregate,
    intrinsics.FEDERATED_APPLY.uri: _apply,
    intrinsics.FEDERATED_BROADCAST.uri: _broadcast,
    intrinsics.FEDERATED_EVAL_AT_CLIENTS.uri: _eval_at_clients,
    intrinsics.FEDERATED_EVAL_AT_SERVER.uri: _eval_at_server,
    intrinsics.FEDERATED_MAP.uri: _map,
    intrinsics.FEDERATED_MAP_ALL_EQUAL.uri: _apply,
    intrinsics.FEDERATED_MAX.uri: functools.partial(_over_clients, _greatest),
    intrinsics.FEDERATED_MEAN.uri: _mean,
    intrinsics.FEDERATED_MIN.uri: functools.partial(_over_clients, _least),
    intrinsics.FEDERATED_SECURE_MODULAR_SUM.uri: functools.partial(_secure, _modular_total),
    intrinsics.FEDERATED_SECURE_SELECT.uri: _select,
    intrinsics.FEDERATED_SECURE_SUM.uri: functools.partial(_secure, _bounded_total),
    intrinsics.FEDERATED_SECURE_SUM_BITWIDTH.uri: functools.partial(_secure, _bitwidth_total),
    intrinsics.FEDERATED_SELECT.uri: _select,
    intrinsics.FEDERATED_SUM.uri: _sum,
    intrinsics.FEDERATED_VALUE_AT_CLIENTS.uri: _same,
    intrinsics.FEDERATED_VALUE_AT_SERVER.uri: _same,
    intrinsics.FEDERATED_WEIGHTED_MEAN.uri: _weighted_mean,
    intrinsics.FEDERATED_ZIP_AT_CLIENTS.uri: _zip_at_clients,
    intrinsics.FEDERATED_ZIP_AT_SERVER.uri: _zip_at_server,
    intrinsics.GENERIC_DIVIDE.uri: functools.partial(_generic, np.divide),
    intrinsics.GENERIC_MULTIPLY.uri: functools.partial(_generic, np.multiply),
    intrinsics.GENERIC_PLUS.uri: functools.partial(_generic, np.add),
    intrinsics.SEQUENCE_MAP.uri: _sequence_map,
    intrinsics.SEQUENCE_REDUCE.uri: _sequence_reduce,
    intrinsics.SEQUENCE_SUM.uri: _sequence_sum,
}
