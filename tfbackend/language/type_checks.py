"""When one type may stand for another, and the errors that say where it may not."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfbackend.language import dtypes, structure
from tfbackend.language.types import (
    FederatedType,
    FunctionType,
    SequenceType,
    StructType,
    TensorType,
    Type,
    brief,
)


class Difference(NamedTuple):
    """The innermost place at which a type does not fit another."""

    path: str
    expected: Type
    actual: Type


def first_difference(target: Type, source: Type, *, names: bool = True) -> Difference | None:
    """Why `source` is not assignable to `target`, or None if it is.

    With `names=False`, the names of fields are ignored.
    """
    # A path is a linked list of (outer path, name, index), spelled out only for a difference.
    pending: list[tuple[Type, Type, Any]] = [(target, source, None)]
    while pending:
        expected, actual, path = pending.pop()
        if expected is actual:
            continue
        inner = _inner_pairs(expected, actual, names)
        if inner is None:
            return Difference(_spell(path), expected, actual)
        pending += [(e, a, (path, *step) if step else path) for e, a, step in reversed(inner)]
    return None


def _inner_pairs(expected: Type, actual: Type, names: bool) -> list[tuple[Type, Type, Any]] | None:
    """What else must be assignable for `actual` to fit, or None if it does not fit outright."""
    match expected, actual:
        case TensorType(), TensorType() if expected.dtype == actual.dtype:
            return [] if dtypes.shape_accepts(expected.shape, actual.shape) else None
        case StructType(), StructType() if len(expected) == len(actual):
            expected_names = structure.name_list_with_nones(expected)
            pairs = zip(expected_names, structure.name_list_with_nones(actual), strict=True)
            if not names or all(given in (None, wanted) for wanted, given in pairs):
                steps = [(name, index) for index, name in enumerate(expected_names)]
                return list(zip(expected, actual, steps, strict=True))
        case SequenceType(), SequenceType():
            return [(expected.element, actual.element, None)]
        case FederatedType(), FederatedType() if expected.placement is actual.placement:
            if actual.all_equal or not expected.all_equal:
                return [(expected.member, actual.member, None)]
        case FunctionType(), FunctionType():
            results = [(expected.result, actual.result, ("(result)", 0))]
            if expected.parameter is None or actual.parameter is None:
                return results if expected.parameter is actual.parameter else None
            return [(actual.parameter, expected.parameter, ("(parameter)", 0)), *results]
    return None


def _spell(path: Any) -> str:
    steps = []
    while path is not None:
        path, name, index = path
        steps.append(f"[{index}]" if name is None else f".{name}")
    return "".join(reversed(steps)).removeprefix(".")


def describe_mismatch(expected: Type, actual: Type) -> str:
    """Indented lines that give the place where two types differ, and then both types."""
    lines = [f"  expected: {brief(expected)}", f"  found:    {brief(actual)}"]
    difference = first_difference(expected, actual)
    if difference is None and (reverse := first_difference(actual, expected)):
        difference = Difference(reverse.path, reverse.actual, reverse.expected)
    if difference is None:
        return "\n".join([*lines, "  They differ in their Python containers."])
    path, wanted, given = difference
    if isinstance(wanted, StructType) and isinstance(given, StructType):
        problem = describe_fields(wanted, structure.name_list_with_nones(given))
        lines.insert(0, f"  at {path or 'the top'}: {problem}")
    elif path:
        lines.insert(0, f"  at {path}: expected {brief(wanted)}, found {brief(given)}")
    return "\n".join(lines)


def describe_fields(expected: StructType, names: Sequence[str | None]) -> str:
    """Why elements with these names do not make up the struct."""
    declared = structure.name_to_index_map(expected)
    missing = [name for name in declared if name not in names]
    extra = [name for name in names if name is not None and name not in declared]
    problems = []
    if missing and None not in names:
        problems.append(f"missing {_some(missing)}")
    if extra:
        problems.append(f"unexpected {_some(extra)}")
    if not problems and len(names) != len(expected):
        problems.append(f"expected {len(expected)} elements, found {len(names)}")
    return "; ".join(problems) or "the fields are in another order"


def _some(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, names[:5]))
    return listed if len(names) <= 5 else f"{listed} and {len(names) - 5} more"


class TypeRelation(enum.Enum):
    """How closely two types must agree."""

    EQUIVALENT = "equivalent"
    IDENTICAL = "identical"
    ASSIGNABLE = "assignable"


def type_mismatch_error_message(
    first: Type, second: Type, relation: TypeRelation, second_is_expected: bool = False
) -> str:
    """Says that `first` does not have that relation to `second`, and where they differ."""
    other = "the expected type" if second_is_expected else "the other"
    return f"A type is not {relation.value} to {other}:\n{describe_mismatch(second, first)}"


class MismatchError(TypeError):
    """The user gave something that does not have the type it must have."""


class UnexpectedTypeError(MismatchError):
    """A type is not of the expected class."""

    def __init__(self, expected: type[Type], actual: Type) -> None:
        super().__init__(f"Expected a {expected.__name__}, found {brief(actual)}.")
        self.expected, self.actual = expected, actual


class TypeNotAssignableError(MismatchError):
    """A value of `source_type` cannot be used as a `target_type`."""

    def __init__(self, source_type: Type, target_type: Type) -> None:
        relation = TypeRelation.ASSIGNABLE
        super().__init__(type_mismatch_error_message(source_type, target_type, relation, True))
        self.source_type, self.target_type = source_type, target_type


class TypesNotEquivalentError(MismatchError):
    """Two types differ in more than their Python containers."""

    def __init__(self, first_type: Type, second_type: Type) -> None:
        relation = TypeRelation.EQUIVALENT
        super().__init__(type_mismatch_error_message(first_type, second_type, relation))
        self.first_type, self.second_type = first_type, second_type


class TypesNotIdenticalError(MismatchError):
    """Two types are not equal."""

    def __init__(self, first_type: Type, second_type: Type) -> None:
        relation = TypeRelation.IDENTICAL
        super().__init__(type_mismatch_error_message(first_type, second_type, relation))
        self.first_type, self.second_type = first_type, second_type


def check_assignable(expected: Type, actual: Type, what: str) -> None:
    """Raises a `MismatchError` that calls the value `what`, unless `actual` fits."""
    if not expected.is_assignable_from(actual):
        raise MismatchError(f"{what} has the wrong type:\n{describe_mismatch(expected, actual)}")
