"""What a stored run has spent in all, which it passes on to one that starts from its state."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Iterable

from tfbackend import storage
from tfbackend.privacy import accounting
from tfbackend.privacy.accounting import Spent
from tfbackend.runs import directory, discards, metrics_log
from tfbackend.runs.budget.accountant import Account, guarantee
from tfbackend.runs.reader import Run

_LOGGER = logging.getLogger(__name__)


def of(parent: Run, is_public: bool) -> Spent:
    """What a child of that run has spent before its first round."""
    if is_public:
        return Spent(has_public_start=True)
    spent, older = _total(parent), parent.settings.spent_before.leaks
    leaks = [
        leak if leak in older else f"in the run of --initial_state, {leak}" for leak in spent.leaks
    ]
    return dataclasses.replace(spent, leaks=tuple(leaks))


def warn_if_same_data(parent: Run, fingerprint: str) -> None:
    """For a parent whose data was declared public."""
    if any(data.fingerprint == fingerprint for data in parent.settings.periods):
        _LOGGER.warning(
            "--public_initial_state declares the data of %s public, and it is this run's data too. "
            "Epsilon leaves out all that the initial state reveals of it.",
            parent.path,
        )


def present_privacy(run: Run) -> metrics_log.Record | None:
    """`Run.privacy`, computed afresh: a round may be yet to undo, or an earlier release's."""
    logged = run.privacy
    if run.package.privacy is None:
        return logged
    spent = _total(run)
    delta = logged["delta"] if logged and not spent.extra_delta else accounting.DEFAULT_DELTA
    return (logged or {}) | guarantee(spent, delta)


def _total(run: Run) -> Spent:
    """With its parents' rounds, and with those that it has yet to undo."""
    folder = directory.RunFolder(storage.absolute(run.path))
    unnoted = discards.leftovers(folder, folder.read_commits()[: run.rounds + 1])
    account = Account.of([run.package], run.settings, may_have_failed(run.records))
    return account.spent(run.rounds, [*discards.noted(folder), *(each for each, _ in unnoted)])


def may_have_failed(records: Iterable[metrics_log.Record]) -> bool:
    """Whether any of these rounds had a `--max_failed_fraction`."""
    return any("failed_clients" in record for record in records)
