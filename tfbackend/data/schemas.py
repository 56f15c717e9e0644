"""Arrow types as a store keeps them, and one schema for tables that differ."""

from __future__ import annotations

import collections
import contextlib
import uuid
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import errors
from tfbackend.data import names, nested

# Our own columns. Readers strip the spaces around a user's names, so none can clash with these.
CLIENT = " client"
ORIGIN = " origin"

# Ends the name of a column that holds JSON objects as text, since their keys are too many.
MAP_SUFFIX = "{}"

TEXT = pa.large_string()
BYTES = pa.large_binary()

_LINE_BITS = 40


def origins(source: int, lines: np.ndarray) -> pa.Array:
    """The `ORIGIN` of rows: the number of their file and their line in it, as one integer."""
    return pa.array((source << _LINE_BITS) | lines.astype(np.int64))


def source_of(origin: np.ndarray) -> np.ndarray:
    """The file numbers in some origins."""
    return origin >> _LINE_BITS


def line_of(origin: np.ndarray) -> np.ndarray:
    """The line numbers in some origins."""
    return origin & ((1 << _LINE_BITS) - 1)


def user_columns(schema: pa.Schema) -> list[str]:
    """The names of the columns that came from the user."""
    return [name for name in schema.names if name not in (CLIENT, ORIGIN)]


def is_list(arrow_type: pa.DataType) -> bool:
    """Whether the type is a list, of fixed size or not."""
    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def innermost(arrow_type: pa.DataType) -> tuple[pa.DataType, int]:
    """The type inside any lists, and how many lists deep it lies."""
    depth = 0
    while is_list(arrow_type):
        arrow_type, depth = arrow_type.value_type, depth + 1
    return arrow_type, depth


def type_name(arrow_type: pa.DataType) -> str:
    """A type as messages show it, such as `text` or `float32[784]`."""
    sizes = []
    while is_list(arrow_type):
        sizes.append(str(getattr(arrow_type, "list_size", "?")))
        arrow_type = arrow_type.value_type
    known = {TEXT: "text", BYTES: "bytes", pa.null(): "empty"}
    if pa.types.is_floating(arrow_type):
        known[arrow_type] = f"float{arrow_type.bit_width}"
    return known.get(arrow_type, str(arrow_type)) + (f"[{','.join(sizes)}]" if sizes else "")


def stored_columns(
    name: str, array: pa.Array, key: str | None = None
) -> Iterator[tuple[str, pa.Array]]:
    """A typed source's column as a store keeps it. A record's fields become columns `a.b`.

    UUIDs are kept as bytes, except in the column `key`, whose values name clients or labels.
    """
    if array.type == pa.uuid() and key is not None and names.fold(name) == names.fold(key):
        cells = array.storage.to_pylist()
        array = pa.array([cell and str(uuid.UUID(bytes=cell)) for cell in cells], TEXT)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from stored_columns(f"{name}.{field.name}", child, key)
    elif (widened := _cast_to_plain(array)) is not None:
        yield name.strip(), widened
    else:
        yield from stored_columns(name, nested.plain(array), key)


def _cast_to_plain(array: pa.Array) -> pa.Array | None:
    """The array in its widened type, if that is plain and a cast can reach it."""
    widened = _widened(array.type)
    if nested.is_plain(array.type):
        return array.cast(widened)
    if nested.is_plain(widened) and not pa.types.is_struct(widened):
        with contextlib.suppress(pa.ArrowNotImplementedError):
            return array.cast(widened)
    return None


def _widened(arrow_type: pa.DataType) -> pa.DataType:
    """The type with 64-bit offsets, so that no amount of text or lists overflows it."""
    if pa.types.is_dictionary(arrow_type):
        return _widened(arrow_type.value_type)
    if pa.types.is_fixed_size_list(arrow_type):
        return pa.list_(_widened(arrow_type.value_type), arrow_type.list_size)
    if is_list(arrow_type):
        return pa.large_list(_widened(arrow_type.value_type))
    if arrow_type in (pa.string(), pa.string_view()):
        return TEXT
    if arrow_type in (pa.binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(arrow_type):
        return BYTES
    return arrow_type


def row_bytes(rows: pa.RecordBatch) -> np.ndarray:
    """About how many bytes each row takes."""
    sizes = np.zeros(rows.num_rows, np.int64)
    for column in rows.columns:
        sizes += _cell_bytes(column)
    return sizes


def _cell_bytes(array: pa.Array) -> np.ndarray | int:
    if array.type in (TEXT, BYTES):
        return pc.binary_length(array).fill_null(0).to_numpy() + 8
    if not is_list(array.type):
        return max(1, array.nbytes // max(1, len(array)))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    inner = _cell_bytes(array.flatten())
    if isinstance(inner, int):
        return lengths * inner + 8
    totals, ends = np.concatenate([[0], np.cumsum(inner)]), np.cumsum(lengths)
    return totals[ends] - totals[ends - lengths] + 8


def unify(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """A schema with the columns of all, in order of appearance, in types that hold each one's."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for name, field in zip(_spellings(schema.names, list(types)), schema, strict=True):
            types[name] = _common_type(name, types.get(name, field.type), field.type)
    return pa.schema(types)


def conform(rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Rows in a schema from `unify`. A column that they lack is empty."""
    if rows.schema == schema:
        return rows
    given = dict(zip(_spellings(rows.schema.names, schema.names), rows.columns, strict=True))
    arrays = []
    for field in schema:
        array = given.get(field.name, pa.nulls(rows.num_rows, field.type))
        try:
            arrays.append(array.cast(field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise _type_clash(field.name, array.type, field.type) from error
    return pa.record_batch(arrays, schema)


def concatenate(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Batches as one, in their unified schema."""
    schema = unify({batch.schema: None for batch in batches})
    return pa.concat_batches([conform(batch, schema) for batch in batches])


def _spellings(given: list[str], known: list[str]) -> list[str]:
    """Names respelled as the known columns that they stand for, such as `Age` as `age`."""
    unclaimed = collections.defaultdict(list)
    for name in set(known) - set(given) - {CLIENT, ORIGIN}:
        unclaimed[names.fold(name)].append(name)
    exact = {*known, CLIENT, ORIGIN}
    spellings = []
    for name in given:
        alike = [] if name in exact else unclaimed.pop(names.fold(name), [])
        spellings.append(alike[0] if len(alike) == 1 else name)
    return spellings


def _common_type(name: str, first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if is_list(first) and is_list(second):
        return pa.large_list(_common_type(name, first.value_type, second.value_type))
    if is_list(first) or is_list(second):
        raise _type_clash(name, first, second)
    try:
        both = [pa.schema({name: first}), pa.schema({name: second})]
        return pa.unify_schemas(both, promote_options="permissive").field(0).type
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        if pa.types.is_map(first) and pa.types.is_map(second):
            return pa.map_(*_common_type(name, first.field(0).type, second.field(0).type))
        if pa.types.is_struct(first) and pa.types.is_struct(second):
            return _common_record(name, first, second)
        return TEXT  # It loses nothing, and is parsed later as the program declares.


def _common_record(name: str, first: pa.StructType, second: pa.StructType) -> pa.StructType:
    fields = {field.name: field for field in first}
    for field in second:
        known = fields.get(field.name, field)
        fields[field.name] = known.with_type(_common_type(name, known.type, field.type))
    return pa.struct(fields.values())


def _type_clash(name: str, first: pa.DataType, second: pa.DataType) -> errors.InputError:
    return errors.InputError(
        f"Column {name!r} holds {type_name(first)} in some rows and {type_name(second)} in others, "
        "and no type keeps both exactly. Save it with one type throughout."
    )


def blanked(cells: pa.Array, mask: pa.Array) -> pa.Array:
    """The cells, with nulls where the mask is true. Arrow 21 garbles sliced text for a scalar."""
    return pc.if_else(mask, pa.nulls(len(cells), cells.type), cells)
