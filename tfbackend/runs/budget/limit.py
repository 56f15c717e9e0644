"""`--max_epsilon`: the last round that a run can afford."""

from __future__ import annotations

import bisect
import logging
from collections.abc import Sequence

from tfbackend import errors, plurals
from tfbackend.privacy.accounting import Spent
from tfbackend.runs.budget.accountant import NO_MECHANISM, PrivacyAccountant
from tfbackend.runs.config import RunConfig
from tfbackend.runs.discards import Discard

_LOGGER = logging.getLogger(__name__)


def check_program(config: RunConfig) -> None:
    """Refuses a budget for a program that has no epsilon, before anything is written."""
    if config.max_epsilon is not None:
        privacy = config.package.privacy
        _refuse([NO_MECHANISM] if privacy is None else privacy.leaks)


def check_inheritance(config: RunConfig, spent: Spent | None) -> None:
    """Refuses a budget for a run whose `--initial_state` has no epsilon."""
    if config.max_epsilon is not None and spent is not None:
        _refuse(spent.leaks)


def last_round(config: RunConfig, accountant: PrivacyAccountant | None, done: int) -> int:
    """The round after which a launch stops: that of `--rounds`, if the budget allows."""
    budget = config.max_epsilon
    if budget is None or accountant is None or done >= config.rounds:
        return config.rounds
    # A job that was taken over may still write the round that it was in.
    late = [Discard(done + 1, is_twin=True)] * config.take_over
    discards = [*accountant.discards, *late]
    _refuse(accountant.account.spent(done + 1, discards).leaks)

    def epsilon(number: int) -> float:
        return accountant.account.spent(number, discards).epsilon(accountant.delta)

    # Doubling first keeps a --rounds that only stands for "no limit" from being accounted.
    reach = 1
    while done + reach < config.rounds and epsilon(done + reach) <= budget:
        reach *= 2
    numbers = range(done + 1, min(done + reach, config.rounds) + 1)
    last = done + bisect.bisect_right(numbers, budget, lo=reach // 2, key=epsilon)
    if last < config.rounds:
        _LOGGER.warning(
            "The run stops at %s, since the next would take epsilon to %.4g, past "
            "--max_epsilon %g.",
            plurals.count(last, "round"),
            epsilon(last + 1),
            budget,
        )
    return last


def _refuse(leaks: Sequence[str]) -> None:
    if leaks:
        raise errors.InputError(
            f"--max_epsilon cannot be kept, because no epsilon holds: {'; '.join(leaks)}.\n"
            "docs/privacy.md says how to mend each cause. To run with no guarantee, leave the "
            "flag out."
        )
