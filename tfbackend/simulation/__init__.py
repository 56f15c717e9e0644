"""Client data, and the pieces of a training loop in Python."""

# ruff: noqa: E501  (a re-export spells its name twice)

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.simulation.compose import (
    SequenceTypeNotAssignableError as SequenceTypeNotAssignableError,
    SequenceTypeNotFoundError as SequenceTypeNotFoundError,
    compose_dataset_computation_with_computation as compose_dataset_computation_with_computation,
    compose_dataset_computation_with_iterative_process as compose_dataset_computation_with_iterative_process,
    compose_dataset_computation_with_learning_process as compose_dataset_computation_with_learning_process,
)
from tfbackend.simulation.sampling import build_uniform_sampling_fn as build_uniform_sampling_fn
from tfbackend.simulation.training_loop import (
    EVALUATION_METRICS_PREFIX as EVALUATION_METRICS_PREFIX,
    EVALUATION_TIME_KEY as EVALUATION_TIME_KEY,
    ROUND_NUMBER_KEY as ROUND_NUMBER_KEY,
    ROUND_TIME_KEY as ROUND_TIME_KEY,
    TRAINING_TIME_KEY as TRAINING_TIME_KEY,
    run_training_process as run_training_process,
)

if TYPE_CHECKING:
    from tfbackend.simulation import datasets as datasets

namespaces.publish(__name__, submodules="datasets")
