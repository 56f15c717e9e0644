"""Tells from a round's line of metrics whether any client trained in it."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tfbackend import errors

Record = Mapping[str, Any]

_NO_COHORT = "no client was drawn"


def why_none(record: Record) -> str | None:
    """Why no client trained in a round, or None if one did for all that the line shows."""
    clients, failed = record["clients"], record.get("failed_clients", 0)
    if not clients:
        return _NO_COHORT
    if failed >= clients:
        return "every client failed"
    rejected = rejected_clients(record)
    if rejected + failed >= clients:
        return "every client's update was rejected, because it held a NaN or an infinity"
    examples = _counts(record, "client_work", "num_examples")
    if examples and not any(examples):
        return f"the clients{' that were not rejected' * bool(rejected)} had no examples"
    if sum(_counts(record, "aggregator", "zeroed_count")) + rejected + failed >= clients:
        return "the aggregator zeroed every client's update, because it was too large"
    if any(_counts(record, "finalizer", "update_non_finite")):
        return "the clients had no examples, or their mean update was not finite"
    return None


def rejected_clients(record: Record) -> int:
    """How many clients' updates were left out because they were not finite."""
    return int(sum(_counts(record, "client_work", "rejected_clients")))


def has_metrics(record: Record) -> bool:
    """Whether the clients' metrics mean anything. Over no examples, a loss reads as 0."""
    examples = _counts(record, "client_work", "num_examples")
    if examples:
        return any(examples)
    if any(_counts(record, "finalizer", "update_non_finite")):
        return any(_counts(record, "client_work", "loss"))  # The model counts no examples.
    rejected = rejected_clients(record)
    return not rejected or rejected + record.get("failed_clients", 0) < record["clients"]


def check(records: Sequence[Record], first_round: int) -> None:
    """Raises `RunError` if no client trained in any round from `first_round` on."""
    reasons = collections.Counter(map(why_none, records[first_round - 1 :]))
    del reasons[_NO_COHORT]  # Chance says nothing about the data.
    if not reasons or None in reasons:
        return
    span = f"rounds {first_round} to {len(records)}"
    if first_round == len(records):
        span = f"round {first_round}"
    raise errors.RunError(
        f"No client trained in {span}: {reasons.most_common(1)[0][0]}.\n"
        "Check the data for empty or non-finite values, and the learning rate. Then choose another "
        "--out, or go on over mended data with --new_data and a larger --rounds."
    )


def _counts(record: Record, part: str, name: str) -> list[float]:
    """The numbers of that name in a part of a learning process's output."""
    parts = _named(record.get("output"), part)
    return [n for found in parts for n in _named(found, name) if isinstance(n, int | float)]


def _named(value: Any, name: str) -> Iterator[Any]:
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from [member] if key == name else _named(member, name)
