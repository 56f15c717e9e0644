"""Reads the JSON files of the LEAF benchmark (Caldas et al., 2018), which name their clients.

{"users": ["ann"], "num_samples": [2], "user_data": {"ann": {"x": [.., ..], "y": [.., ..]}}}
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfbackend.data import names
from tfbackend.data.manifest import Source
from tfbackend.data.readers import json_records
from tfbackend.data.readers.json_cursor import Cursor
from tfbackend.data.readers.json_records import Record
from tfbackend.data.readers.read_context import OWN_CLIENT_COLUMN, Chunk, ReadContext

# Each has an item for every user.
LISTS = ("users", "num_samples", "hierarchies")
SAMPLES = "user_data"

_HIERARCHY_COLUMN = "hierarchy"


def is_leaf(outline: Mapping[str, Any]) -> bool:
    """Whether an object with these keys and kinds of value is LEAF's."""
    return isinstance(outline.get("users"), list) and isinstance(outline.get(SAMPLES), dict)


def read(cursor: Cursor, outline: Mapping[str, Any], context: ReadContext) -> Iterator[Chunk]:
    """Yields a row for each sample. `outline` has the `LISTS`, wherever in the file they stand."""
    source = Source(context.file.name, "sample")
    count = 0
    for records in _in_chunks(cursor, outline, context):
        numbers = range(count + 1, count + len(records) + 1)
        rows = json_records.batch(records, numbers, source.unit, context)
        yield Chunk(rows, np.array(numbers), source, client_column=OWN_CLIENT_COLUMN)
        count += len(records)


def _in_chunks(
    cursor: Cursor, outline: Mapping[str, Any], context: ReadContext
) -> Iterator[list[Record]]:
    hierarchies = _by_user("hierarchies", outline, context)
    stated = _by_user("num_samples", outline, context)
    for key in cursor.keys():  # noqa: SIM118
        if key == SAMPLES:
            break
        cursor.value()
    counts: dict[str, int] = {}
    records: list[Record] = []
    start = cursor.position
    for user in cursor.keys():  # noqa: SIM118
        own = {OWN_CLIENT_COLUMN: user}
        if hierarchies:
            own[_HIERARCHY_COLUMN] = hierarchies.get(user)
        samples = _samples(user, cursor.value(), own, context)
        counts[user] = len(samples)
        records += samples
        if records and cursor.position - start >= context.chunk_bytes:
            yield records
            records, start = [], cursor.position
    _check_counts(list(map(str, outline["users"])), stated, counts, context)
    if records:
        yield records


def _by_user(key: str, outline: Mapping[str, Any], context: ReadContext) -> dict[str, Any]:
    """One of the `LISTS` by user. Files that have no use for one leave it out, or empty."""
    users, items = outline["users"], outline.get(key)
    if not items:
        return {}
    if not isinstance(items, list) or len(items) != len(users):
        raise context.error(
            f"{key!r} is not a list with an item for each of the {len(users):,} users. Correct it, "
            "or remove it."
        )
    return dict(zip(map(str, users), items, strict=True))


def _samples(user: str, data: Any, own: Record, context: ReadContext) -> list[Record]:
    if not isinstance(data, dict) or not all(isinstance(cells, list) for cells in data.values()):
        raise context.error(
            f'the data of user {names.quoted(user)} is not as LEAF has it: {{"x": [...], '
            '"y": [...]}, with an item for each sample.'
        )
    lengths = {key: len(cells) for key, cells in data.items()}
    if len(set(lengths.values())) > 1:
        raise context.error(
            f"the lists of user {names.quoted(user)} differ in length: {lengths}. Give each an "
            "item for each sample."
        )
    keys = [f"sample.{key}" if key in own else key for key in data]
    return [own | dict(zip(keys, row, strict=True)) for row in zip(*data.values(), strict=True)]


def _check_counts(
    users: list[str], stated: Mapping[str, Any], counts: Mapping[str, int], context: ReadContext
) -> None:
    """Compares what the file says that it holds with what it does."""
    if lost := [user for user in users if user not in counts and stated.get(user) != 0]:
        raise context.error(
            f"'users' lists {names.listed(lost[:3])}, but {SAMPLES!r} has nothing for them. Add "
            "their samples, or take them off the list."
        )
    if unlisted := sorted(set(counts) - set(users)):
        context.note(f"also read {names.listed(unlisted[:3])}, which 'users' does not list.")
    if wrong := [user for user in stated if str(stated[user]) != str(counts.get(user, 0))]:
        context.note(
            f"'num_samples' is wrong for {len(wrong):,} of the users: {names.quoted(wrong[0])} has "
            f"{counts[wrong[0]]}, not {names.quoted(stated[wrong[0]])}. Every sample was read."
        )
    context.add_empty_clients(user for user in [*users, *unlisted] if user and not counts.get(user))
