"""The kinds of model that the algorithms take, and conversions from Keras."""

from tfbackend import namespaces
from tfbackend.learning.models.conversion import weights_type_from_model
from tfbackend.learning.models.functional import (
    FunctionalModel,
    functional_model_from_keras,
    model_from_functional,
)
from tfbackend.learning.models.keras_model import from_keras_model
from tfbackend.learning.models.variable import BatchOutput, VariableModel
from tfbackend.learning.models.weights import ModelWeights

__all__ = [
    "BatchOutput",
    "FunctionalModel",
    "ModelWeights",
    "VariableModel",
    "from_keras_model",
    "functional_model_from_keras",
    "model_from_functional",
    "weights_type_from_model",
]

__getattr__ = namespaces.missing_name(__name__)
