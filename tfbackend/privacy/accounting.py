"""From the mechanisms that have run to an epsilon, by the tighter of dp-accounting's accountants.

That library imports SciPy, which only private runs should wait for, so it is imported late.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from tfbackend.privacy import cycle
from tfbackend.privacy.claim import Noise, combined_multiplier

DEFAULT_DELTA = 1e-5

# dp-accounting's own grid for privacy losses. A coarser one still gives an upper bound, far
# sooner, and a sixteenth of the deviation of one round's loss adds up to 0.05% to epsilon.
_FINEST_GRID, _COARSEST_GRID = 1e-4, 1e-2
_STEPS_PER_DEVIATION = 16
_STEPS_PER_UNSAMPLED_DEVIATION = 500
# Past this, the exponentials of the losses overflow, and epsilon promises nothing anyway.
_MAX_EPSILON_ON_A_GRID = 700


class Charge(NamedTuple):
    """A Gaussian mechanism that ran `times` times, each on a secret Poisson sample of clients."""

    multiplier: float
    probability: float
    times: int


@dataclasses.dataclass(frozen=True)
class Spent:
    """All that some rounds have spent. Spendings add up with `+`.

    Attributes:
        charges: The mechanisms.
        rounds: How many rounds that is.
        has_tree: Whether any is a tree, which dp-accounting has only in its Renyi accountant.
        extra_delta: The chance of an outcome that noise with short tails could not hide.
        leaks: Why the charges are not all that was spent. If there is one, there is no epsilon.
        has_public_start: Whether earlier rounds are left out, since their data was declared public.
    """

    charges: tuple[Charge, ...] = ()
    rounds: int = 0
    has_tree: bool = False
    extra_delta: float = 0.0
    leaks: tuple[str, ...] = ()
    has_public_start: bool = False

    def __add__(self, other: Spent) -> Spent:
        times: collections.Counter[tuple[float, float]] = collections.Counter()
        for charge in self.charges + other.charges:
            times[charge.multiplier, charge.probability] += charge.times
        return Spent(
            tuple(Charge(*mechanism, count) for mechanism, count in times.items() if count),
            self.rounds + other.rounds,
            self.has_tree or other.has_tree,
            self.extra_delta + other.extra_delta,
            tuple(dict.fromkeys(self.leaks + other.leaks)),
            self.has_public_start or other.has_public_start,
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Spent:
        """The inverse of `dataclasses.asdict`."""
        charges = tuple(Charge(*charge) for charge in fields["charges"])
        return dataclasses.replace(cls(**fields), charges=charges, leaks=tuple(fields["leaks"]))

    def epsilon(self, delta: float) -> float:
        """An upper bound for adding or removing one client, if there are no `leaks`."""
        charges = [charge for charge in self.charges if charge.times]
        if not charges:
            return 0.0
        if any(charge.multiplier == 0 for charge in charges):
            return math.inf
        sampled = tuple(charge for charge in charges if charge.probability < 1)
        # Gaussian mechanisms over everyone add up to a single one.
        others = [c.multiplier / math.sqrt(c.times) for c in charges if c.probability == 1]
        unsampled = (Charge(combined_multiplier(others), 1.0, 1),) if others else ()
        by_renyi = _by_renyi(unsampled + sampled, delta)
        if self.has_tree or (sampled and by_renyi > _MAX_EPSILON_ON_A_GRID):
            return by_renyi
        return min(by_renyi, _by_losses(unsampled + sampled, delta))


def in_turns(
    noises: Sequence[Noise],
    arcs: cycle.Cycle,
    rounds: int,
    widest: Fraction,
    undone: Sequence[int] = (),
) -> Spent:
    """What one or more rounds spend whose cohorts take turns. For the arguments, see `cycle`."""
    multipliers = [
        noise.multiplier
        / math.sqrt(cycle.squared_sensitivity(noise.tree, arcs, rounds, widest, undone))
        for noise in noises
    ]
    charge = Charge(combined_multiplier(multipliers), 1.0, 1)
    return Spent((charge,), rounds + len(undone), has_tree=True)


def _by_renyi(charges: Iterable[Charge], delta: float) -> float:
    from dp_accounting import rdp

    rounds = [(_divergences(c.multiplier, c.probability), c.times) for c in charges]
    total = sum(times * accountant.rdp for accountant, times in rounds)
    return float(rdp.compute_epsilon(rounds[0][0].orders, total, delta)[0])


@functools.lru_cache(maxsize=64)
def _divergences(multiplier: float, probability: float) -> Any:
    """The Renyi accountant after one round."""
    import dp_accounting

    event = dp_accounting.GaussianDpEvent(multiplier)
    with _without_notes_on_orders():
        accountant = dp_accounting.rdp.RdpAccountant()
        return accountant.compose(dp_accounting.PoissonSampledDpEvent(probability, event))


@contextlib.contextmanager
def _without_notes_on_orders() -> Iterator[None]:
    """dp-accounting warns of each order that it leaves out, which can only loosen its bound."""

    def is_other(record: logging.LogRecord) -> bool:
        return "Excluding this order" not in str(record.msg)

    logging.getLogger("absl").addFilter(is_other)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(is_other)


def _by_losses(charges: tuple[Charge, ...], delta: float) -> float:
    """The epsilon of the privacy loss distribution. Only the first charge may be unsampled."""
    import dp_accounting

    first, last = charges[0], charges[-1]
    if last.probability == 1:
        return float(dp_accounting.get_epsilon_gaussian(last.multiplier, delta))
    step = min(_deviation(c) for c in charges if c.probability < 1) / _STEPS_PER_DEVIATION
    step = min(step, _COARSEST_GRID)
    if first.probability == 1:
        step = max(step, 1 / first.multiplier / _STEPS_PER_UNSAMPLED_DEVIATION)
    grid = _FINEST_GRID * max(math.floor(step / _FINEST_GRID), 1)
    # A run asks after each round, and only its last charge has grown by then.
    losses = _repeated(*last, grid)
    if len(charges) > 1:
        losses = losses.compose(_losses(charges[:-1], grid))
    return float(losses.get_epsilon_for_delta(delta))


def _deviation(charge: Charge) -> float:
    """About that of one round's privacy loss."""
    multiplier, probability, _ = charge
    rare = probability * math.sqrt(math.expm1(min(multiplier**-2, 100)))
    return min(rare, math.sqrt(probability) / multiplier)


@functools.lru_cache(maxsize=4)
def _losses(charges: tuple[Charge, ...], grid: float) -> Any:
    each = (_repeated(*charge, grid) for charge in charges)
    return functools.reduce(lambda left, right: left.compose(right), each)


@functools.lru_cache(maxsize=32)
def _repeated(multiplier: float, probability: float, times: int, grid: float) -> Any:
    """Joined from powers of two, so that each further round takes about one convolution."""
    from dp_accounting.pld import privacy_loss_distribution

    if times == 1:
        return privacy_loss_distribution.from_gaussian_mechanism(
            multiplier, sampling_prob=probability, value_discretization_interval=grid
        )
    smallest = times & -times
    if smallest == times:
        return _repeated(multiplier, probability, 1, grid).self_compose(times)
    rest = _repeated(multiplier, probability, times - smallest, grid)
    return rest.compose(_repeated(multiplier, probability, smallest, grid))
