"""The mean with distributed differential privacy: rotate, clip, round, add Skellam noise, wrap.

It is from Agarwal et al. (2021), "The Skellam Mechanism for Differentially Private Federated
Learning".
"""

import math
import warnings
from collections import OrderedDict
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks, differential_privacy, private_zeroing
from tfbackend.aggregators.adapters import concat_factory
from tfbackend.aggregators.distributed import discrete_noise
from tfbackend.aggregators.distributed.grid import Grid, least_bits
from tfbackend.aggregators.distributed.noised_sum import NoisedSum
from tfbackend.aggregators.factory import (
    AggregationFactory,
    UnweightedAggregationFactory,
    build_process,
)
from tfbackend.aggregators.noisy_mean import Mechanism
from tfbackend.aggregators.quantile import NoisyQuantile, QuantileQuery
from tfbackend.aggregators.rotations import factories
from tfbackend.aggregators.secure import SecureSumFactory
from tfbackend.language import types
from tfbackend.language.placements import CLIENTS
from tfbackend.privacy.claim import Noise
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_ROTATIONS = {
    "hd": factories.HadamardTransformFactory,
    "dft": factories.DiscreteFourierTransformFactory,
}
_MAX_BITS = 22
_MEDIAN = QuantileQuery(initial_estimate=0.1, target_quantile=0.5, learning_rate=0.2)


def ddp_secure_aggregator(
    noise_multiplier: float,
    expected_clients_per_round: int,
    bits: int = 20,
    zeroing: bool = True,
    rotation_type: str = "hd",
) -> AggregationFactory:
    """Returns `dp_aggregator` over secure sums, with few bits for each entry and discrete noise.

    The server draws the total of the clients' shares of the noise. Rounding lengthens an update, so
    a run's epsilon is somewhat above that of `noise_multiplier`, and more so with few `bits`.

    Args:
      noise_multiplier: As in `dp_aggregator`.
      expected_clients_per_round: The expected size of a cohort, by which the sum is divided; over
        ten times `noise_multiplier`.
      bits: The sum is modulo `2**bits`. At most 22.
      zeroing: As in `dp_aggregator`.
      rotation_type: `"hd"` for `HadamardTransformFactory`, or `"dft"` for
        `DiscreteFourierTransformFactory`, which pads less.
    """
    multiplier = checks.not_negative(noise_multiplier, "noise_multiplier")
    clients = checks.count(expected_clients_per_round, "expected_clients_per_round")
    if not least_bits(clients) <= checks.count(bits, "bits") <= _MAX_BITS:
        raise ValueError(
            f"bits must be at most {_MAX_BITS}, and at least {least_bits(clients)} to hold a sum "
            f"over {clients:,} clients; got {bits}."
        )
    if not isinstance(rotation_type, str) or rotation_type not in _ROTATIONS:
        kind = ValueError if isinstance(rotation_type, str) else TypeError
        raise kind(f"rotation_type must be 'hd' or 'dft'; got {rotation_type!r}.")
    if clients <= 10 * multiplier:
        raise ValueError(
            f"With {clients} clients, the count of clipped clients alone would spend all that "
            f"noise_multiplier={multiplier:g} allows. Set expected_clients_per_round above "
            f"{10 * multiplier:g}, or lower the multiplier."
        )
    on_sum, on_count = differential_privacy.split_noise(Mechanism(multiplier, clients), None)
    if zeroing:
        on_count = private_zeroing.shared_by_counts(on_count)
    mean = _CountedMean(_SkellamMean(on_sum, on_count, int(bits)), rotation_type)
    return private_zeroing.behind_zeroing(mean, on_count, secure=True) if zeroing else mean


class _CountedMean(UnweightedAggregationFactory):
    """A mean over the value as one rotated vector, with TFF's measurements."""

    def __init__(self, of_vectors: UnweightedAggregationFactory, rotation_type: str) -> None:
        self._factory: Any = concat_factory(_ROTATIONS[rotation_type](of_vectors))
        self._rotation_type = rotation_type

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.check_floats(value_type, "ddp_secure_aggregator")
        checks.check_one_dtype(value_type, "ddp_secure_aggregator")
        checks.check_known_shapes(value_type, "ddp_secure_aggregator")
        mean = self._factory.create(value_type)

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            output = mean.next(state, value)
            return output.state, output.result, output.measurements[self._rotation_type]

        return build_process(mean.initialize, step, value_type)


class _SkellamMean(UnweightedAggregationFactory):
    """The private mean of one vector, with a clipping norm that follows the clients' median."""

    def __init__(self, on_sum: Mechanism, on_count: Mechanism, bits: int) -> None:
        self._on_sum, self._on_count, self._bits = on_sum, on_count, bits

    def create(self, value_type: Any) -> AggregationProcess:
        (size,), clients = value_type.shape, int(self._on_sum.clients_per_round)
        if not size:
            raise TypeError("ddp_secure_aggregator needs a value with at least one entry.")
        grid = Grid(size, self._bits, clients, self._on_sum.multiplier)
        _warn_if_coarse(grid)

        def draw(bound: tf.Tensor) -> tf.Tensor:
            return discrete_noise.skellam(size, tf.square(grid.multiplier * grid.radius(bound)))

        def as_mean(total: tf.Tensor, bound: tf.Tensor) -> tf.Tensor:
            mean = tf.cast(total, tf.float64) / (grid.scale(bound) * clients)
            return tf.cast(mean, value_type.dtype)

        claim = Noise(grid.true_multiplier, clients)
        noised = NoisedSum(claim, value_type, grid.rounded, draw, as_mean, modulus=2**grid.bits)
        median = NoisyQuantile(_MEDIAN, self._on_count, secure=True)
        counter = SecureSumFactory(1, 0).create(types.TensorType(np.int32))
        describe = tensorflow_computation(lambda x, n: _figures(grid, x, n), np.float32, np.int32)

        def step(state: Any, vector: Any) -> tuple[Any, Any, Any]:
            mean, norms = noised(vector, state.current_estimate)
            counted = counter.next(counter.initialize(), operators.federated_value(1, CLIENTS))
            figures = operators.federated_map(describe, (state.current_estimate, counted.result))
            measurements = OrderedDict(mean_value=figures, mean_count=counted.measurements)
            return median.advance(state, norms)[0], mean, measurements

        return build_process(_MEDIAN.start, step, value_type)


def _figures(grid: Grid, bound: tf.Tensor, count: tf.Tensor) -> Any:
    share = grid.multiplier * grid.radius(bound) / math.sqrt(grid.clients)
    return OrderedDict(
        l2_clip=bound,
        scale_factor=tf.cast(grid.scale(bound), tf.float32),
        scaled_inflated_l2=tf.cast(grid.sensitivity(bound), tf.float32),
        scaled_local_stddev=tf.cast(share, tf.float32),
        actual_num_clients=count,
        padded_dim=tf.constant(grid.size),
        dp_query_metrics=OrderedDict(),
    )


def _warn_if_coarse(grid: Grid) -> None:
    if grid.true_multiplier < grid.multiplier / 2 or grid.largest_radius < 1:
        warnings.warn(
            f"With bits={grid.bits}, rounding {grid.size:,} entries adds more than an update "
            "holds, which costs accuracy and privacy. Raise bits.",
            stacklevel=2,
        )
