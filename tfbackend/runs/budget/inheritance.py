"""What a run passes on to one that starts from its state."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from tfbackend import storage
from tfbackend.privacy.accounting import Spent
from tfbackend.runs import directory, discards, metrics_log
from tfbackend.runs.budget.accountant import Account
from tfbackend.runs.reader import Run


def of(parent: Run) -> Spent:
    """All that it has spent, with its own parents, and with rounds that it has yet to undo."""
    folder = directory.RunFolder(storage.absolute(parent.path))
    undone = [*discards.noted(folder), *discards.unnoted(folder, folder.read_commits())]
    account = Account.of([parent.package], parent.settings, may_have_failed(parent.records))
    spent = account.spent(parent.rounds, undone)
    older = parent.settings.spent_before.leaks
    leaks = [
        leak if leak in older else f"in the run of --initial_state, {leak}" for leak in spent.leaks
    ]
    return dataclasses.replace(spent, leaks=tuple(leaks))


def may_have_failed(records: Iterable[metrics_log.Record]) -> bool:
    """Whether any of these rounds had a `--max_failed_fraction`."""
    return any("failed_clients" in record for record in records)
