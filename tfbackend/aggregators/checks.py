"""Checks on the types and numbers that users hand to aggregators."""

import math
import numbers
from collections.abc import Callable

import numpy as np

from tfbackend.integer_arguments import count as count
from tfbackend.language import dtypes, leaves, types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.templates.estimation import EstimationProcess


def is_float(dtype: np.dtype) -> bool:
    """Whether `dtype` is a real floating-point type."""
    return dtypes.kind(dtype) == "f"


def is_integer(dtype: np.dtype) -> bool:
    """Whether `dtype` is a signed or an unsigned integer."""
    return dtype.kind in "iu"


def tensor_leaves(value_type: object, user: str) -> list[types.TensorType]:
    """Returns the leaves of an unplaced tensor or structure of tensors, for `user` to aggregate."""
    if not isinstance(value_type, types.Type):
        raise TypeError(
            f"{user} needs a type, such as TensorType(np.float32); got {value_type!r}. "
            "to_type() makes one from a dtype or a structure of them."
        )
    found = leaves.leaf_types(value_type)
    tensors = [leaf for leaf in found if isinstance(leaf, types.TensorType)]
    if len(tensors) != len(found):
        raise TypeError(
            f"{user} takes a tensor or a structure of tensors, with no placement; got {value_type}."
        )
    return tensors


def check_leaves(
    value_type: types.Type, user: str, wanted: str, accepts: Callable[[types.TensorType], bool]
) -> None:
    """Refuses a type with a leaf that `accepts` does not, saying that `user` takes `wanted`."""
    tensors = tensor_leaves(value_type, user)
    for path, tensor in zip(leaves.leaf_paths(value_type), tensors, strict=True):
        if not accepts(tensor):
            raise TypeError(f"{user} takes only {wanted}, but {path or 'the value'} is {tensor}.")


def check_floats(value_type: types.Type, user: str) -> None:
    """Refuses a type with any leaf that is not a floating-point tensor."""
    check_leaves(value_type, user, "floating-point tensors", lambda leaf: is_float(leaf.dtype))


def check_integers(value_type: types.Type, user: str) -> None:
    """Refuses a type with any leaf that is not an integer tensor."""
    check_leaves(value_type, user, "integer tensors", lambda leaf: is_integer(leaf.dtype))


def check_known_shapes(value_type: types.Type, user: str) -> None:
    """Refuses a type with any leaf of unknown rank or size."""
    check_leaves(
        value_type,
        user,
        "tensors of a fully known shape",
        lambda leaf: dtypes.is_shape_fully_defined(leaf.shape),
    )


def check_one_dtype(value_type: types.Type, user: str) -> np.dtype:
    """Returns the dtype that all leaves share."""
    found = {leaf.dtype for leaf in tensor_leaves(value_type, user)}
    if len(found) != 1:
        raise TypeError(f"{user} needs tensors that all have one dtype; got {value_type}.")
    return found.pop()


def client_member(value: object, user: str) -> types.Type:
    """Returns the member type of a traced value at the clients."""
    value_type = getattr(value, "type_signature", None)
    if not types.is_placed_at(value_type, CLIENTS):
        found = repr(value) if value_type is None else value_type
        raise TypeError(
            f"{user} takes a value at CLIENTS, inside a federated computation; got {found}."
        )
    return value_type.member


def check_estimator(process: EstimationProcess, name: str) -> None:
    """Refuses a process that does not turn a float32 from each client into one at the server."""
    step, report = process.next.type_signature, process.report.type_signature
    if not (
        isinstance(step.parameter, types.StructType)
        and len(step.parameter) == 2
        and step.parameter[1].is_assignable_from(types.FederatedType(np.float32, CLIENTS))
        and process.state_type.is_assignable_from(step.result)
    ):
        raise TypeError(
            f"The next of {name} must take its state and {{float32}}@CLIENTS, and return only "
            f"the new state; it is {step}."
        )
    if not types.FederatedType(np.float32, SERVER).is_assignable_from(report.result):
        raise TypeError(f"The report of {name} must be float32@SERVER; it is {report.result}.")


def number(value: object, name: str) -> float:
    """Returns the argument called `name` as a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    return float(value)


def positive(value: object, name: str) -> float:
    """Returns a finite number above zero."""
    result = number(value, name)
    if not 0 < result < math.inf:
        raise ValueError(f"{name} must be finite and above 0; got {value}.")
    return result


def not_negative(value: object, name: str) -> float:
    """Returns a finite number that is zero or more."""
    result = number(value, name)
    if not 0 <= result < math.inf:
        raise ValueError(f"{name} must be finite and at least 0; got {value}.")
    return result


def probability(value: object, name: str) -> float:
    """Returns a number from zero to one."""
    result = number(value, name)
    if not 0 <= result <= 1:
        raise ValueError(f"{name} must be from 0 to 1; got {value}.")
    return result
