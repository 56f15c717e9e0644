"""The parts of a learning algorithm, for composing your own."""

from tfbackend import namespaces
from tfbackend.learning.process import (
    LearningProcess as LearningProcess,
    LearningProcessOutput as LearningProcessOutput,
)
from tfbackend.learning.templates.composer import (
    LearningAlgorithmState as LearningAlgorithmState,
    compose_learning_process as compose_learning_process,
)
from tfbackend.learning.templates.finalizer import (
    build_apply_optimizer_finalizer as build_apply_optimizer_finalizer,
    reject_non_finite_update as reject_non_finite_update,
)
from tfbackend.learning.templates.model_delta import (
    build_functional_model_delta_client_work as build_functional_model_delta_client_work,
    build_model_delta_client_work as build_model_delta_client_work,
)
from tfbackend.learning.templates.parts import (
    ClientResult as ClientResult,
    ClientWorkProcess as ClientWorkProcess,
    DistributionProcess as DistributionProcess,
    FinalizerProcess as FinalizerProcess,
    build_broadcast_process as build_broadcast_process,
)

namespaces.publish(__name__)
