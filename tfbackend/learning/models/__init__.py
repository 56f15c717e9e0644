"""The kinds of model that the algorithms take, and conversions from Keras."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.learning.models.conversion import weights_type_from_model as weights_type_from_model
from tfbackend.learning.models.functional import (
    FunctionalModel as FunctionalModel,
    functional_model_from_keras as functional_model_from_keras,
    model_from_functional as model_from_functional,
)
from tfbackend.learning.models.keras_model import from_keras_model as from_keras_model
from tfbackend.learning.models.variable import (
    BatchOutput as BatchOutput,
    VariableModel as VariableModel,
)
from tfbackend.learning.models.weights import ModelWeights as ModelWeights
from tfbackend.learning.reconstruction.model import ReconstructionModel as ReconstructionModel
from tfbackend.learning.reconstruction.splits import (
    ReconstructionDatasetSplitFn as ReconstructionDatasetSplitFn,
)

if TYPE_CHECKING:
    from tfbackend.learning.models.saved.functional_models import (
        load_functional_model as load_functional_model,
        save_functional_model as save_functional_model,
    )
    from tfbackend.learning.models.saved.variable_models import load as load, save as save

namespaces.publish(
    __name__,
    lazy={
        f"{__name__}.saved.functional_models": "load_functional_model save_functional_model",
        f"{__name__}.saved.variable_models": "load save",
    },
)
