"""Ready-made learning processes."""

from tfbackend import namespaces
from tfbackend.learning.algorithms.fed_avg import build_unweighted_fed_avg, build_weighted_fed_avg
from tfbackend.learning.algorithms.fed_avg_schedule import (
    build_weighted_fed_avg_with_optimizer_schedule,
)
from tfbackend.learning.algorithms.fed_eval import build_fed_eval
from tfbackend.learning.algorithms.fed_prox import (
    build_unweighted_fed_prox,
    build_weighted_fed_prox,
)
from tfbackend.learning.algorithms.fed_sgd import build_fed_sgd
from tfbackend.learning.algorithms.kmeans import build_fed_kmeans

__all__ = [
    "build_fed_eval",
    "build_fed_kmeans",
    "build_fed_sgd",
    "build_unweighted_fed_avg",
    "build_unweighted_fed_prox",
    "build_weighted_fed_avg",
    "build_weighted_fed_avg_with_optimizer_schedule",
    "build_weighted_fed_prox",
]

__getattr__ = namespaces.missing_name(__name__)
