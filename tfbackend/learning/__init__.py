"""Federated learning: models, optimizers, metrics, algorithms, and templates for your own."""

from tfbackend import namespaces
from tfbackend.learning import (
    algorithms as algorithms,
    metrics as metrics,
    models as models,
    optimizers as optimizers,
    templates as templates,
)
from tfbackend.learning.model_update_aggregator import (
    compression_aggregator as compression_aggregator,
    dp_aggregator as dp_aggregator,
    robust_aggregator as robust_aggregator,
    secure_aggregator as secure_aggregator,
)
from tfbackend.learning.options import (
    ClientWeighting as ClientWeighting,
    LoopImplementation as LoopImplementation,
)

namespaces.publish(__name__, submodules="algorithms metrics models optimizers templates")
