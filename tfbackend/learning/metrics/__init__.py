"""Counters, and ways to aggregate metrics over clients."""

from tfbackend import namespaces
from tfbackend.learning.metrics.aggregators import (
    FinalizeThenSampleFactory,
    FunctionalMetricFinalizersType,
    MetricFinalizersType,
    MetricsAggregatorType,
    SumThenFinalizeFactory,
    finalize_then_sample,
    secure_sum_then_finalize,
    sum_then_finalize,
)
from tfbackend.learning.metrics.counters import NumBatchesCounter, NumExamplesCounter
from tfbackend.learning.metrics.keras_metrics import (
    create_functional_metric_fns,
    create_keras_metric_finalizer,
)
from tfbackend.learning.metrics.secure import (
    SecureSumFactory,
    create_default_secure_sum_quantization_ranges,
)

__all__ = [
    "FinalizeThenSampleFactory",
    "FunctionalMetricFinalizersType",
    "MetricFinalizersType",
    "MetricsAggregatorType",
    "NumBatchesCounter",
    "NumExamplesCounter",
    "SecureSumFactory",
    "SumThenFinalizeFactory",
    "create_default_secure_sum_quantization_ranges",
    "create_functional_metric_fns",
    "create_keras_metric_finalizer",
    "finalize_then_sample",
    "secure_sum_then_finalize",
    "sum_then_finalize",
]

__getattr__ = namespaces.missing_name(__name__)
