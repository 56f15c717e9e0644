"""The parts of a learning algorithm, for composing your own."""

from tfbackend import namespaces
from tfbackend.learning.process import LearningProcess, LearningProcessOutput
from tfbackend.learning.templates.composer import LearningAlgorithmState, compose_learning_process
from tfbackend.learning.templates.finalizer import (
    build_apply_optimizer_finalizer,
    reject_non_finite_update,
)
from tfbackend.learning.templates.model_delta import (
    build_functional_model_delta_client_work,
    build_model_delta_client_work,
)
from tfbackend.learning.templates.parts import (
    ClientResult,
    ClientWorkProcess,
    DistributionProcess,
    FinalizerProcess,
    build_broadcast_process,
)

__all__ = [
    "ClientResult",
    "ClientWorkProcess",
    "DistributionProcess",
    "FinalizerProcess",
    "LearningAlgorithmState",
    "LearningProcess",
    "LearningProcessOutput",
    "build_apply_optimizer_finalizer",
    "build_broadcast_process",
    "build_functional_model_delta_client_work",
    "build_model_delta_client_work",
    "compose_learning_process",
    "reject_non_finite_update",
]

__getattr__ = namespaces.missing_name(__name__)
