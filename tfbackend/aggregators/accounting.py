"""The privacy that a number of rounds spends, by Renyi differential privacy."""

import functools
import math

import numpy as np

from tfbackend.aggregators.privacy import Privacy
from tfbackend.errors import InputError


def epsilon(
    privacy: Privacy, rounds: int, delta: float, sampling_probability: float | None
) -> float:
    """Returns the epsilon, at `delta`, for adding or removing one client with all its data.

    Args:
      privacy: The mechanism of one round.
      rounds: How often it has run, counting rounds that were rolled back.
      delta: The other half of the guarantee.
      sampling_probability: The chance of each client to be in a round, if cohorts are drawn by
        Poisson sampling and kept secret. None claims no gain from sampling.

    Returns:
      An upper bound. It is infinite for a mechanism that adds no noise.
    """
    if not 0 < delta < 1:
        raise InputError(f"delta must lie strictly between 0 and 1, such as 1e-5; got {delta}.")
    if rounds < 0:
        raise InputError(f"The number of rounds cannot be negative; got {rounds}.")
    probability = 1.0 if sampling_probability is None else sampling_probability
    if not 0 <= probability <= 1:
        raise InputError(f"The sampling probability must be from 0 to 1; got {probability}.")
    if rounds == 0 or probability == 0:
        return 0.0
    if privacy.noise_multiplier == 0:
        return math.inf

    from dp_accounting import rdp  # It imports SciPy, which only private runs should wait for.

    orders, divergences = _one_round(privacy.noise_multiplier, probability)
    return float(rdp.compute_epsilon(orders, rounds * divergences, delta)[0])


@functools.lru_cache(maxsize=64)
def _one_round(noise_multiplier: float, probability: float) -> tuple[np.ndarray, np.ndarray]:
    """The Renyi orders and one round's divergence at each. Rounds add up, so this runs once."""
    import dp_accounting

    gaussian = dp_accounting.GaussianDpEvent(noise_multiplier)
    accountant = dp_accounting.rdp.RdpAccountant()
    accountant.compose(dp_accounting.PoissonSampledDpEvent(probability, gaussian))
    return accountant.orders, accountant.rdp
