"""Reads JSON Lines, which has an object on each line.

Arrow's reader is not used: it turns text that looks like a date into a timestamp, refuses a key
whose values differ in type, and cannot say on which line a value stands.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tfbackend.data import names, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.readers import text
from tfbackend.data.readers.read_context import Chunk, ReadContext

_MIXED = (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError)


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the objects as rows. A nested object gives columns such as `a.b`."""
    source = Source(context.file.name, "line")
    decoder = json.JSONDecoder(object_pairs_hook=_object, strict=False)
    for first_line, block in text.blocks(stream, context):
        lines = block.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        numbered = {n: line for n, line in enumerate(lines, first_line) if line.strip()}
        records = [_record(decoder, line, number, context) for number, line in numbered.items()]
        if not records:
            continue
        try:
            rows = context.batch(_columns("", records))
        except UnicodeEncodeError as error:
            escape = json.dumps(error.object[error.start])[1:-1]
            number = next((n for n, line in numbered.items() if escape in line.lower()), None)
            problem = f"{escape} is half of a character. Complete it or remove it."
            raise context.error(problem, number) from None
        if not rows.num_columns:
            raise context.error("the object has no keys.", next(iter(numbered)))
        yield Chunk(rows, np.array(list(numbered)), source, typed_by_hand=True)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        twice = next(key for key in keys if keys.count(key) > 1)
        raise ValueError(f"the key {names.quoted(twice)} comes twice")
    return fields


def _record(
    decoder: json.JSONDecoder, line: str, number: int, context: ReadContext
) -> dict[str, Any]:
    try:
        record = decoder.decode(line.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        fault = f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except (ValueError, RecursionError) as error:
        fault = str(error)
    else:
        if isinstance(record, dict):
            return record
        fault = "it is another kind of value"
    advice = "Write one whole object on each line, with no commas or comments between them."
    if line.lstrip().startswith("["):
        advice = "If the file is one JSON array, save it as JSON Lines, as `jq -c '.[]'` does."
    raise context.error(f"{names.quoted(line)} is not a JSON object ({fault}). {advice}", number)


def _columns(prefix: str, records: list[dict[str, Any]]) -> Iterator[tuple[str, pa.Array]]:
    for key in dict.fromkeys(key for record in records for key in record):
        values = [record.get(key) for record in records]
        kinds = set(map(type, values)) - {type(None)}
        if kinds == {dict}:
            yield from _columns(f"{prefix}{key}.", [value or {} for value in values])
        else:
            yield from schemas.stored_columns(prefix + key, _array(values, kinds))


def _array(values: list[Any], kinds: set[type]) -> pa.Array:
    """Makes an array of the values' type, or of text, to be parsed later, if their types differ."""
    uniform = len(kinds) <= 1 or kinds == {int, float}
    for spell in (None, _items_as_text) if uniform else ():
        try:
            array = pa.array(values if spell is None else spell(values))
        except _MIXED:
            continue
        if not pa.types.is_struct(schemas.innermost(array.type)[0]):
            return array
        break
    return pa.array([_as_text(value) for value in values], schemas.TEXT)


def _items_as_text(value: Any) -> Any:
    return [_items_as_text(item) for item in value] if isinstance(value, list) else _as_text(value)


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
