"""Federated learning: models, optimizers, metrics, algorithms, and templates for your own."""

from tfbackend import namespaces
from tfbackend.learning import algorithms, metrics, models, optimizers, templates
from tfbackend.learning.aggregation import dp_aggregator, robust_aggregator, secure_aggregator
from tfbackend.learning.options import ClientWeighting, LoopImplementation

__all__ = [
    "ClientWeighting",
    "LoopImplementation",
    "algorithms",
    "dp_aggregator",
    "metrics",
    "models",
    "optimizers",
    "robust_aggregator",
    "secure_aggregator",
    "templates",
]

__getattr__ = namespaces.missing_name(__name__)
