"""A training program that can be resumed, with evaluations that run beside it."""

from tfbackend import namespaces
from tfbackend.learning.programs.evaluation import EvaluationManager as EvaluationManager
from tfbackend.learning.programs.model_metrics import (
    extract_and_rewrap_metrics as extract_and_rewrap_metrics,
)
from tfbackend.learning.programs.training import (
    ProgramState as ProgramState,
    train_model as train_model,
)

namespaces.publish(__name__)
