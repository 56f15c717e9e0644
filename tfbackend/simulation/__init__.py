"""Client data, and the pieces of a training loop in Python."""

# ruff: noqa: E501  (a re-export spells its name twice)

from typing import TYPE_CHECKING

from tfbackend import namespaces as _namespaces

if TYPE_CHECKING:
    from tfbackend.simulation import datasets as datasets
    from tfbackend.simulation.compose import (
        SequenceTypeNotAssignableError as SequenceTypeNotAssignableError,
    )
    from tfbackend.simulation.compose import SequenceTypeNotFoundError as SequenceTypeNotFoundError
    from tfbackend.simulation.compose import (
        compose_dataset_computation_with_computation as compose_dataset_computation_with_computation,
    )
    from tfbackend.simulation.compose import (
        compose_dataset_computation_with_iterative_process as compose_dataset_computation_with_iterative_process,
    )
    from tfbackend.simulation.compose import (
        compose_dataset_computation_with_learning_process as compose_dataset_computation_with_learning_process,
    )
    from tfbackend.simulation.sampling import build_uniform_sampling_fn as build_uniform_sampling_fn
    from tfbackend.simulation.training_loop import (
        EVALUATION_METRICS_PREFIX as EVALUATION_METRICS_PREFIX,
    )
    from tfbackend.simulation.training_loop import EVALUATION_TIME_KEY as EVALUATION_TIME_KEY
    from tfbackend.simulation.training_loop import ROUND_NUMBER_KEY as ROUND_NUMBER_KEY
    from tfbackend.simulation.training_loop import ROUND_TIME_KEY as ROUND_TIME_KEY
    from tfbackend.simulation.training_loop import TRAINING_TIME_KEY as TRAINING_TIME_KEY
    from tfbackend.simulation.training_loop import run_training_process as run_training_process

_EXPORTS = _namespaces.exports(
    {
        "tfbackend.simulation": "datasets",
        "tfbackend.simulation.compose": """SequenceTypeNotAssignableError SequenceTypeNotFoundError
            compose_dataset_computation_with_computation
            compose_dataset_computation_with_iterative_process
            compose_dataset_computation_with_learning_process""",
        "tfbackend.simulation.sampling": "build_uniform_sampling_fn",
        "tfbackend.simulation.training_loop": """EVALUATION_METRICS_PREFIX EVALUATION_TIME_KEY
            ROUND_NUMBER_KEY ROUND_TIME_KEY TRAINING_TIME_KEY run_training_process""",
    }
)

__all__ = sorted(_EXPORTS)

if not TYPE_CHECKING:
    __getattr__ = _namespaces.lazy_names(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return __all__
