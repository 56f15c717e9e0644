"""Ways to combine the clients' values: sums, means, robust, secure and private aggregation."""

from typing import TYPE_CHECKING

from tfbackend import namespaces as _namespaces

if TYPE_CHECKING:
    from tfbackend.aggregators.adapters import as_weighted_aggregator as as_weighted_aggregator
    from tfbackend.aggregators.adapters import concat_factory as concat_factory
    from tfbackend.aggregators.differential_privacy import (
        DifferentiallyPrivateFactory as DifferentiallyPrivateFactory,
    )
    from tfbackend.aggregators.factory import AggregationFactory as AggregationFactory
    from tfbackend.aggregators.factory import (
        UnweightedAggregationFactory as UnweightedAggregationFactory,
    )
    from tfbackend.aggregators.factory import (
        WeightedAggregationFactory as WeightedAggregationFactory,
    )
    from tfbackend.aggregators.mean import MeanFactory as MeanFactory
    from tfbackend.aggregators.mean import UnweightedMeanFactory as UnweightedMeanFactory
    from tfbackend.aggregators.measurements import add_measurements as add_measurements
    from tfbackend.aggregators.quantile import (
        PrivateQuantileEstimationProcess as PrivateQuantileEstimationProcess,
    )
    from tfbackend.aggregators.quantized import secure_quantized_sum as secure_quantized_sum
    from tfbackend.aggregators.robust import clipping_factory as clipping_factory
    from tfbackend.aggregators.robust import zeroing_factory as zeroing_factory
    from tfbackend.aggregators.sampling import (
        UnweightedReservoirSamplingFactory as UnweightedReservoirSamplingFactory,
    )
    from tfbackend.aggregators.sampling import federated_sample as federated_sample
    from tfbackend.aggregators.secure import SecureModularSumFactory as SecureModularSumFactory
    from tfbackend.aggregators.secure import SecureSumFactory as SecureSumFactory
    from tfbackend.aggregators.sum import SumFactory as SumFactory

_EXPORTS = _namespaces.exports(
    {
        "tfbackend.aggregators.adapters": "as_weighted_aggregator concat_factory",
        "tfbackend.aggregators.differential_privacy": "DifferentiallyPrivateFactory",
        "tfbackend.aggregators.factory": """AggregationFactory UnweightedAggregationFactory
            WeightedAggregationFactory""",
        "tfbackend.aggregators.mean": "MeanFactory UnweightedMeanFactory",
        "tfbackend.aggregators.measurements": "add_measurements",
        "tfbackend.aggregators.quantile": "PrivateQuantileEstimationProcess",
        "tfbackend.aggregators.quantized": "secure_quantized_sum",
        "tfbackend.aggregators.robust": "clipping_factory zeroing_factory",
        "tfbackend.aggregators.sampling": "UnweightedReservoirSamplingFactory federated_sample",
        "tfbackend.aggregators.secure": "SecureModularSumFactory SecureSumFactory",
        "tfbackend.aggregators.sum": "SumFactory",
    }
)

__all__ = sorted(_EXPORTS)

if not TYPE_CHECKING:
    __getattr__ = _namespaces.lazy_names(__name__, _EXPORTS)


def __dir__() -> list[str]:
    return __all__
