"""The noise that a run needs to stay within an epsilon."""

from __future__ import annotations

import bisect
from fractions import Fraction

from tfbackend.aggregators import checks
from tfbackend.aggregators.differential_privacy import checked_tree
from tfbackend.privacy import accounting
from tfbackend.privacy.claim import Noise
from tfbackend.privacy.cycle import Cycle


def noise_for_epsilon(
    epsilon: float,
    *,
    rounds: int,
    clients_per_round: int,
    population: int,
    delta: float = accounting.DEFAULT_DELTA,
    seeded: bool = False,
    tree: bool = False,
    restart_warmup: int | None = None,
    restart_frequency: int | None = None,
) -> float:
    """Returns the least `noise_multiplier`, to three digits, with which a run spends `epsilon`.

    Args:
      epsilon: The most that the run may spend.
      rounds: How many rounds it will have.
      clients_per_round: As given to the aggregator.
      population: How many clients the data has, less any that are held out.
      delta: The run's `--delta`.
      seeded: Whether it will have `--seed`, and so gain nothing from sampling.
      tree: Whether the aggregator is `tree_aggregation` or `tree_adaptive`. No seed matters then.
      restart_warmup: As given to `tree_adaptive`.
      restart_frequency: As given to `tree_adaptive`.
    """
    epsilon, rounds = checks.positive(epsilon, "epsilon"), checks.count(rounds, "rounds")
    size = checks.count(clients_per_round, "clients_per_round")
    share = Fraction(size, checks.count(population, "population"))
    if share > 1:
        raise ValueError(f"clients_per_round is {size:,}, but the population is {population:,}.")
    if not 0 < checks.number(delta, "delta") < 1:
        raise ValueError(f"delta must lie between 0 and 1, such as 1e-5; got {delta}.")
    if not tree and (restart_warmup or restart_frequency):
        raise ValueError("restart_warmup and restart_frequency are for a tree. Add tree=True.")
    restarts = checked_tree(restart_warmup, restart_frequency)

    def is_enough(multiplier: float) -> bool:
        if tree:
            noises = [Noise(multiplier, size, restarts)]
            spent = accounting.in_turns(noises, Cycle(((1, share),)), rounds, share)
        else:
            probability = 1.0 if seeded else float(share)
            spent = accounting.Spent((accounting.Charge(multiplier, probability, rounds),))
        return spent.epsilon(delta) <= epsilon

    # Every multiplier of three digits, from 0.01 to 99,900.
    choices = [float(f"{digits}e{power}") for power in range(-4, 3) for digits in range(100, 1000)]
    least = bisect.bisect_left(choices, True, key=is_enough)
    if least == len(choices):
        raise ValueError(
            f"No noise_multiplier up to {choices[-1]:,.0f} gives epsilon {epsilon:g}. "
            "Allow a larger epsilon or delta, or take fewer rounds."
        )
    return choices[least]
