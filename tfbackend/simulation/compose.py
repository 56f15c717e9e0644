"""Moves the making of each client's dataset into a computation or a process."""

import copy
from typing import Any, TypeVar

from tfbackend.language import leaves, types
from tfbackend.language.computation import Computation, function_type
from tfbackend.language.placements import CLIENTS
from tfbackend.learning.process import LearningProcess
from tfbackend.templates.iterative import IterativeProcess
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.value import leaf_values

_Process = TypeVar("_Process", bound=IterativeProcess)


class SequenceTypeNotAssignableError(TypeError):
    """The computation takes client datasets, but none of the type that is being made."""


class SequenceTypeNotFoundError(TypeError):
    """The computation takes no client dataset."""


def compose_dataset_computation_with_computation(
    dataset_computation: Computation, computation_body: Computation
) -> Computation:
    """Returns `computation_body` with a client dataset replaced by what it is made from.

    Args:
      dataset_computation: Makes one client's dataset from one argument, such as its id or its
        unbatched rows.
      computation_body: Takes exactly one dataset of that type at the clients, as its parameter
        or anywhere within it.
    """
    making = function_type(dataset_computation, "dataset_computation")
    if making.parameter is None or not isinstance(making.result, types.SequenceType):
        raise TypeError(
            f"dataset_computation must take an argument and return a dataset; it is {making}."
        )
    parameter = function_type(computation_body, "computation_body").parameter
    if parameter is None:
        raise SequenceTypeNotFoundError("The computation has no parameter to take a dataset.")
    position = _find_dataset(parameter, making.result)
    new_leaves = leaves.leaf_types(parameter)
    new_leaves[position] = types.FederatedType(making.parameter, CLIENTS)
    new_parameter = leaves.fold(
        new_leaves, parameter, lambda old, fields: types.struct_type(fields, old.python_container)
    )

    @federated_computation(new_parameter)
    def composed(argument: Any) -> Any:
        values = leaf_values(argument)
        values[position] = operators.federated_map(dataset_computation, values[position])
        return computation_body(leaves.fold(values, parameter, lambda _, f: [v for _, v in f]))

    return composed


def compose_dataset_computation_with_iterative_process(
    dataset_computation: Computation, process: _Process
) -> _Process:
    """Returns a copy of `process` whose `next` makes its clients' datasets itself.

    The copy has the class and all the other attributes of `process`. For the arguments, see
    `compose_dataset_computation_with_computation`.
    """
    if not isinstance(process, IterativeProcess):
        raise TypeError(
            f"process must be an IterativeProcess; got {process!r}. For a computation, use "
            "compose_dataset_computation_with_computation."
        )
    if types.has_sequence(process.state_type):
        raise TypeError(
            f"The state of the process holds a dataset ({types.brief(process.state_type)}). "
            "Datasets must be arguments of next, beside the state."
        )
    next_fn = compose_dataset_computation_with_computation(dataset_computation, process.next)
    composed = copy.copy(process)
    IterativeProcess.__init__(composed, process.initialize, next_fn)
    if isinstance(composed, LearningProcess) and composed.data_path is not None:
        composed.data_path = composed.data_path.after(dataset_computation)
    return composed


def compose_dataset_computation_with_learning_process(
    dataset_computation: Computation, process: LearningProcess
) -> LearningProcess:
    """Returns a copy of `process` whose `next` makes its clients' datasets itself.

    Everything else is kept: `get_model_weights`, the hyperparameters, the model for export, and
    any attribute of your own.

    Args:
      dataset_computation: Makes one client's dataset from one argument, such as its id or its
        unbatched rows.
      process: Its `next` must take exactly one dataset at the clients.
    """
    if not isinstance(process, LearningProcess):
        raise TypeError(
            f"process must be a LearningProcess; got {process!r}. For another process, use "
            "compose_dataset_computation_with_iterative_process."
        )
    parameter = process.next.type_signature.parameter
    assert parameter is not None  # A process takes at least its state.
    if len(datasets := _client_datasets(parameter)) > 1:
        raise TypeError(
            f"The process's next must take exactly one dataset at CLIENTS, but takes "
            f"{len(datasets)}: {_paths(parameter, list(datasets))}."
        )
    return compose_dataset_computation_with_iterative_process(dataset_computation, process)


def _client_datasets(parameter: types.Type) -> dict[int, types.SequenceType]:
    """The sequences at the clients, by their position among the parameter's leaves."""
    return {
        position: leaf.member
        for position, leaf in enumerate(leaves.leaf_types(parameter))
        if types.is_placed_at(leaf, CLIENTS) and isinstance(leaf.member, types.SequenceType)
    }


def _find_dataset(parameter: types.Type, made: types.SequenceType) -> int:
    datasets = _client_datasets(parameter)
    if not datasets:
        raise SequenceTypeNotFoundError(
            f"The computation must take a dataset at CLIENTS, {{{made}}}@CLIENTS, but it takes "
            f"{types.brief(parameter)}."
        )
    fitting = [position for position, taken in datasets.items() if taken.is_assignable_from(made)]
    if not fitting:
        raise SequenceTypeNotAssignableError(
            f"dataset_computation makes {made}, but the computation takes "
            f"{' and '.join(map(str, datasets.values()))}. Batch, cast or rename to match."
        )
    if len(fitting) > 1:
        raise TypeError(
            f"More than one argument could take the dataset {made}: {_paths(parameter, fitting)}. "
            "Call federated_map(dataset_computation, ...) on the one you mean."
        )
    return fitting[0]


def _paths(parameter: types.Type, positions: list[int]) -> str:
    paths = leaves.leaf_paths(parameter)
    return ", ".join(paths[position] for position in positions)
