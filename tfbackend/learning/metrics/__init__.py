"""Counters, and ways to aggregate metrics over clients."""

from tfbackend import namespaces
from tfbackend.learning.metrics.aggregators import (
    FinalizeThenSampleFactory as FinalizeThenSampleFactory,
    FunctionalMetricFinalizersType as FunctionalMetricFinalizersType,
    MetricFinalizersType as MetricFinalizersType,
    MetricsAggregatorType as MetricsAggregatorType,
    SumThenFinalizeFactory as SumThenFinalizeFactory,
    finalize_then_sample as finalize_then_sample,
    secure_sum_then_finalize as secure_sum_then_finalize,
    sum_then_finalize as sum_then_finalize,
)
from tfbackend.learning.metrics.counters import (
    NumBatchesCounter as NumBatchesCounter,
    NumExamplesCounter as NumExamplesCounter,
)
from tfbackend.learning.metrics.keras_metrics import (
    create_functional_metric_fns as create_functional_metric_fns,
    create_keras_metric_finalizer as create_keras_metric_finalizer,
)
from tfbackend.learning.metrics.secure import (
    SecureSumFactory as SecureSumFactory,
    create_default_secure_sum_quantization_ranges as create_default_secure_sum_quantization_ranges,
)

namespaces.publish(__name__)
