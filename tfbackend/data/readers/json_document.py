"""Reads JSON in the layout that the file has: an array of records, LEAF's, or JSON Lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tfbackend import errors
from tfbackend.data import names
from tfbackend.data.manifest import Source
from tfbackend.data.readers import json_lines, json_records, leaf
from tfbackend.data.readers.json_cursor import Cursor
from tfbackend.data.readers.read_context import Chunk, ReadContext

_ADVICE = (
    "Save the rows as an array of objects, as pandas does with orient='records', or as JSON Lines."
)


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the file's records or samples as rows."""
    cursor = Cursor(stream, context)
    if cursor.peek() == "[":
        return _array(cursor, context)
    outline: dict[str, Any] = {}
    try:
        _sketch(cursor, outline)
    except errors.InputError:
        if any(key in outline for key in (*leaf.LISTS, leaf.SAMPLES)):
            raise  # Any other fault is left to the reader of JSON Lines.
    else:
        if leaf.is_leaf(outline):
            cursor.finish()
            return leaf.read(Cursor(stream, context), outline, context)
        if not cursor.peek():
            _check_is_one_record(outline, context)
    stream.seek(0)
    return json_lines.read(stream, context)


def _array(cursor: Cursor, context: ReadContext) -> Iterator[Chunk]:
    source = Source(context.file.name, "record")
    records: list[json_records.Record] = []
    start = 0

    def chunk(last: int) -> Chunk:
        numbers = range(last - len(records) + 1, last + 1)
        rows = json_records.batch(records, numbers, source.unit, context)
        return Chunk(rows, np.array(numbers), source, typed_by_hand=True)

    for number, record in enumerate(cursor.items(), 1):
        if not isinstance(record, dict):
            problem = f"{names.quoted(record)} is not a JSON object. {_ADVICE}"
            raise context.error(problem, number, source.unit)
        records.append(record)
        if cursor.position - start >= context.chunk_bytes:
            yield chunk(number)
            records, start = [], cursor.position
    cursor.finish()
    if records:
        yield chunk(number)


def _sketch(cursor: Cursor, outline: dict[str, Any]) -> None:
    """Fills in the first object's keys. Of a value that may be large, it keeps the first part."""
    for key in cursor.keys():  # noqa: SIM118
        if cursor.peek() == "{":
            outline[key] = first = {}
            for inner in cursor.keys():  # noqa: SIM118
                value = cursor.value()
                if not first:
                    first[inner] = value
        elif cursor.peek() == "[":
            outline[key] = items = []
            for item in cursor.items():
                if key in leaf.LISTS or not items:
                    items.append(item)
        else:
            outline[key] = cursor.value()


def _check_is_one_record(outline: dict[str, Any], context: ReadContext) -> None:
    """Refuses a file's only object if it holds a whole table, which would pass for one row."""
    if re.search(r"\.(jsonl|ndjson)\b", context.file.name, re.IGNORECASE):
        return
    wrapped = [
        key
        for key, value in outline.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    is_by_index = all(isinstance(value, dict) for value in outline.values())
    if wrapped or is_by_index or {"columns", "data"} <= set(outline):
        advice = f"If the rows are {wrapped[0]!r}, save that array alone." if wrapped else _ADVICE
        raise context.error(
            f"it is one JSON object, with the keys {names.listed(list(outline))}, and neither an "
            f"array of records nor LEAF's 'users' and 'user_data'. {advice}"
        )
