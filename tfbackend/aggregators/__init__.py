"""Ways to combine the clients' values: sums, means, robust, secure and private aggregation."""

from tfbackend import namespaces
from tfbackend.aggregators.adapters import (
    as_weighted_aggregator as as_weighted_aggregator,
    concat_factory as concat_factory,
)
from tfbackend.aggregators.calibration import noise_for_epsilon as noise_for_epsilon
from tfbackend.aggregators.compression.encoded_sum import EncodedSumFactory as EncodedSumFactory
from tfbackend.aggregators.differential_privacy import (
    DifferentiallyPrivateFactory as DifferentiallyPrivateFactory,
)
from tfbackend.aggregators.factory import (
    AggregationFactory as AggregationFactory,
    UnweightedAggregationFactory as UnweightedAggregationFactory,
    WeightedAggregationFactory as WeightedAggregationFactory,
)
from tfbackend.aggregators.mean import (
    MeanFactory as MeanFactory,
    UnweightedMeanFactory as UnweightedMeanFactory,
)
from tfbackend.aggregators.measurements import add_measurements as add_measurements
from tfbackend.aggregators.quantile import (
    PrivateQuantileEstimationProcess as PrivateQuantileEstimationProcess,
)
from tfbackend.aggregators.quantized import secure_quantized_sum as secure_quantized_sum
from tfbackend.aggregators.ranks.factories import (
    MedianFactory as MedianFactory,
    TrimmedMeanFactory as TrimmedMeanFactory,
)
from tfbackend.aggregators.robust import (
    clipping_factory as clipping_factory,
    zeroing_factory as zeroing_factory,
)
from tfbackend.aggregators.rotations.factories import (
    DiscreteFourierTransformFactory as DiscreteFourierTransformFactory,
    HadamardTransformFactory as HadamardTransformFactory,
)
from tfbackend.aggregators.sampling import (
    UnweightedReservoirSamplingFactory as UnweightedReservoirSamplingFactory,
    federated_sample as federated_sample,
)
from tfbackend.aggregators.secure import (
    SecureModularSumFactory as SecureModularSumFactory,
    SecureSumFactory as SecureSumFactory,
)
from tfbackend.aggregators.sum import SumFactory as SumFactory

namespaces.publish(__name__)
