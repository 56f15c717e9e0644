"""Federated learning: models, optimizers, metrics, algorithms, and templates for your own."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.aggregators.distributed.aggregator import (
    ddp_secure_aggregator as ddp_secure_aggregator,
)
from tfbackend.learning import (
    algorithms as algorithms,
    metrics as metrics,
    models as models,
    optimizers as optimizers,
    templates as templates,
)
from tfbackend.learning.debug_measurements import (
    add_debug_measurements as add_debug_measurements,
    add_debug_measurements_with_mixed_dtype as add_debug_measurements_with_mixed_dtype,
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

if TYPE_CHECKING:
    from tfbackend.learning import programs as programs

namespaces.publish(__name__, submodules="algorithms metrics models optimizers programs templates")
