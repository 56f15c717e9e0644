"""Turns JSON objects into columns, for each layout of JSON that is read."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tfbackend.data import names, schemas
from tfbackend.data.readers.read_context import ReadContext

Record = dict[str, Any]

_MIXED = (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError)

# Objects are maps if a column for each key would make many cells, nearly all of them empty.
_MAP_KEYS = 100
_MAP_CELLS = 1_000_000
_MAP_SPARSITY = 20
_MAX_SPARSE_CELLS = 100_000_000


def decoder() -> json.JSONDecoder:
    """A decoder that raises `ValueError` for a key that comes twice."""
    return json.JSONDecoder(object_pairs_hook=_object, strict=False)


def batch(
    records: list[Record], numbers: Sequence[int], unit: str, context: ReadContext
) -> pa.RecordBatch:
    """The records as rows. A nested object gives columns such as `a.b`."""
    keys = _keys(records)
    if _is_map(keys, records) and len(keys) * len(records) > _MAX_SPARSE_CELLS:
        raise context.error(
            f"the objects from here on have {len(keys):,} different keys, too many for a table. "
            'Put the keys that vary under one key, as in {"counts": {"a": 1}}.',
            numbers[0],
            unit,
        )
    try:
        rows = context.batch(_columns("", keys, records, context))
    except UnicodeEncodeError as error:
        half = error.object[error.start]
        row = next(n for n, record in enumerate(records) if half in str(_as_text(record)))
        problem = f"{json.dumps(half)[1:-1]} is half of a character. Complete it or remove it."
        raise context.error(problem, numbers[row], unit) from None
    if not rows.num_columns:
        raise context.error("the object has no keys.", numbers[0], unit)
    return rows


def _object(pairs: list[tuple[str, Any]]) -> Record:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {names.quoted(key)} comes twice")
            seen.add(key)
    return fields


def _keys(records: list[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record))


def _is_map(keys: list[str], records: list[Record]) -> bool:
    cells = len(keys) * len(records)
    return len(keys) > _MAP_KEYS and cells > max(_MAP_CELLS, _MAP_SPARSITY * sum(map(len, records)))


def _columns(
    prefix: str, keys: list[str], records: list[Record], context: ReadContext
) -> Iterator[tuple[str, pa.Array]]:
    for key in keys:
        name, values = prefix + key, [record.get(key) for record in records]
        kinds = set(map(type, values)) - {type(None)}
        if float in kinds and len(kinds) > 1 and _is_key(name, context):
            # As text, 4.0 would be another client than it is among numbers alone.
            values = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
            kinds = set(map(type, values)) - {type(None)}
        if kinds != {dict}:
            yield from schemas.stored_columns(name, _array(values, kinds))
            continue
        objects = [value or {} for value in values]
        inner = _keys(objects)
        is_asked_for = names.fold(f"{name}.") in names.fold(",".join(context.options.columns))
        if is_asked_for or not _is_map(inner, objects):
            yield from _columns(f"{name}.", inner, objects, context)
        else:
            whole = name.strip() + schemas.MAP_SUFFIX
            context.note(
                f"{name!r} has too many different keys to make each a column, so it is kept as "
                f"JSON text in {whole!r} (unless --columns names its keys)."
            )
            yield whole, _texts(values)


def _is_key(name: str, context: ReadContext) -> bool:
    key = context.options.client_column
    return key is not None and names.fold(key) == names.fold(name)


def _array(values: list[Any], kinds: set[type]) -> pa.Array:
    """Makes an array of the values' type, or of text, to be parsed later, if their types differ."""
    uniform = len(kinds) <= 1 or kinds == {int, float}
    if uniform and not isinstance(next(_innermost(values), None), dict):
        for spell in (list, _items_as_text):
            try:
                return pa.array(spell(values))
            except _MIXED:
                continue
    return _texts(values)


def _innermost(values: list[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list):
            yield from _innermost(value)
        elif value is not None:
            yield value


def _texts(values: list[Any]) -> pa.Array:
    return pa.array([_as_text(value) for value in values], schemas.TEXT)


def _items_as_text(value: Any) -> Any:
    return [_items_as_text(item) for item in value] if isinstance(value, list) else _as_text(value)


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
