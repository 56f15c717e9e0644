"""Ready-made aggregators for model updates, with bounds that adapt by themselves."""

from collections.abc import Callable
from typing import Any

from tfbackend.aggregators import quantile
from tfbackend.aggregators.compression.encoded_sum import EncodedSumFactory
from tfbackend.aggregators.differential_privacy import DifferentiallyPrivateFactory
from tfbackend.aggregators.exact import ExactSecureSumFactory
from tfbackend.aggregators.factory import (
    AggregationFactory,
    UnweightedAggregationFactory,
    WeightedAggregationFactory,
)
from tfbackend.aggregators.mean import MeanFactory, UnweightedMeanFactory
from tfbackend.aggregators.private_zeroing import zeroing_private_mean
from tfbackend.aggregators.quantile import PrivateQuantileEstimationProcess
from tfbackend.aggregators.robust import clipping_factory, zeroing_factory
from tfbackend.aggregators.secure import SecureSumFactory
from tfbackend.aggregators.sum import SumFactory
from tfbackend.aggregators.windowed import WindowedSecureSumFactory, within_window
from tfbackend.templates.estimation import EstimationProcess


def robust_aggregator(
    *,
    zeroing: bool = True,
    clipping: bool = True,
    weighted: bool = True,
    debug_measurements_fn: Callable[[AggregationFactory], AggregationFactory] | None = None,
) -> AggregationFactory:
    """Returns a mean that withstands corrupt and outsized updates.

    Args:
      zeroing: Whether to zero an update whose largest entry is far beyond other clients'.
      clipping: Whether to clip updates to the 80th percentile of their norms.
      weighted: Whether the mean takes weights.
      debug_measurements_fn: Wraps the mean, inside the zeroing and clipping, to measure it.
    """
    mean = _mean(SumFactory(), weighted, debug_measurements_fn)
    return _guarded(mean, zeroing=zeroing, clipping=clipping, secure=False)


def compression_aggregator(
    *,
    zeroing: bool = True,
    clipping: bool = True,
    weighted: bool = True,
    debug_measurements_fn: Callable[[AggregationFactory], AggregationFactory] | None = None,
    **kwargs: Any,
) -> AggregationFactory:
    """Returns `robust_aggregator`, with tensors of over 20,000 entries rounded to 8 bits.

    Each client rounds last, after the weighting. `kwargs` go to
    `EncodedSumFactory.quantize_above_threshold`.
    """
    mean = _mean(
        EncodedSumFactory.quantize_above_threshold(**kwargs), weighted, debug_measurements_fn
    )
    return _guarded(mean, zeroing=zeroing, clipping=clipping, secure=False)


def dp_aggregator(
    noise_multiplier: float, clients_per_round: float, zeroing: bool = True
) -> AggregationFactory:
    """Returns an unweighted, differentially private mean with adaptive clipping.

    Args:
      noise_multiplier: As in `DifferentiallyPrivateFactory.gaussian_adaptive`.
      clients_per_round: The expected size of a cohort; over ten times `noise_multiplier`.
      zeroing: Whether to zero outsized updates first. Its bound and its count get noise
        too, within `noise_multiplier`. The count reads 0 unless it stands out from that noise.
    """
    if zeroing:
        return zeroing_private_mean(noise_multiplier, clients_per_round)
    return DifferentiallyPrivateFactory.gaussian_adaptive(noise_multiplier, clients_per_round)


def secure_aggregator(
    *, zeroing: bool = True, clipping: bool = True, weighted: bool = True
) -> AggregationFactory:
    """Returns `robust_aggregator` with a secure sum in the place of every sum.

    The sums do not clip, so the two give the same mean. It is an error if an entry times its
    client's weight is beyond 1e14, or if a round has none that reaches 1e-14 and some are not 0.
    """
    values = WindowedSecureSumFactory(nominal_secure_bound())
    mean: AggregationFactory
    if weighted:
        weights = ExactSecureSumFactory((0, 2**20 - 1), names=["the weights"])
        mean = MeanFactory(values, weights)
    else:
        mean = UnweightedMeanFactory(values, SecureSumFactory(1, 0))
    return _guarded(within_window(mean), zeroing=zeroing, clipping=clipping, secure=True)


def nominal_secure_bound() -> EstimationProcess:
    """TFF's default bound for a secure sum of floats: twice what 95% of the clients stay within."""
    return PrivateQuantileEstimationProcess.no_noise(
        initial_estimate=50.0,
        target_quantile=0.95,
        learning_rate=1.0,
        multiplier=2.0,
        secure_estimation=True,
    )


def _mean(
    value_sum: UnweightedAggregationFactory,
    weighted: bool,
    debug_measurements_fn: Callable[[AggregationFactory], AggregationFactory] | None,
) -> AggregationFactory:
    mean: AggregationFactory = (
        MeanFactory(value_sum) if weighted else UnweightedMeanFactory(value_sum)
    )
    if debug_measurements_fn is not None:
        kind = WeightedAggregationFactory if weighted else UnweightedAggregationFactory
        mean = debug_measurements_fn(mean)
        if not isinstance(mean, kind):
            raise TypeError(
                f"With weighted={weighted}, debug_measurements_fn must return a factory of the "
                f"kind {kind.__name__}; got {mean!r}."
            )
    return mean


def _guarded(
    factory: AggregationFactory, *, zeroing: bool, clipping: bool, secure: bool
) -> AggregationFactory:
    """Puts adaptive zeroing, and after it adaptive clipping, in front of `factory`."""
    counter = SecureSumFactory(1, 0) if secure else None
    if clipping:
        norm = PrivateQuantileEstimationProcess.no_noise(
            initial_estimate=1.0, target_quantile=0.8, learning_rate=0.2, secure_estimation=secure
        )
        factory = clipping_factory(norm, factory, clipped_count_sum_factory=counter)
    if zeroing:
        votes = SecureSumFactory(1.0) if secure else None
        norm = quantile.zeroing_bound(PrivateQuantileEstimationProcess(quantile.ZEROING, votes))
        factory = zeroing_factory(norm, factory, zeroed_count_sum_factory=counter)
    return factory
