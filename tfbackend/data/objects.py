"""Reads clients from a Python object, as rows for a store."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfbackend import errors
from tfbackend.data import fields, names, schemas
from tfbackend.data.assignment import ColumnTypes, ReadStats
from tfbackend.data.fields import Field, Takes
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import read_context as limits
from tfbackend.data.rows import TracedRows
from tfbackend.graphs.columns import splits_of
from tfbackend.language import containers, structure, types
from tfbackend.runtime import endings

_DATASET_BATCH = 1024

# Each column of one client: its cells stacked in one array, or in a list if their shapes differ.
_Cells = np.ndarray | list[np.ndarray]
_Columns = dict[str, _Cells]


def assigned_rows(
    data: Any, client_type: types.Type, options: DataOptions, stats: ReadStats
) -> Iterator[pa.RecordBatch]:
    """Yields the typed rows of a `ClientData` or a mapping from id to data, with their clients."""
    column_types = ColumnTypes(fields.declared(client_type, options.batch_size), keep_unused=False)
    takes = fields.takes(client_type)
    clients = _clients(data, ids_suffice=takes is Takes.ID)
    if takes is Takes.ID:
        stats.empty_clients += clients
        return
    positional = len(column_types.fields) > 1 and not options.columns
    group: dict[str, _Columns] = {}
    size = 0
    for client, load in clients.items():
        value = load()
        try:
            columns = _columns(value, takes, positional)
        except (ValueError, TypeError) as error:
            raise errors.InputError(
                f"The data of client {client!r} cannot be read: {error}"
            ) from None
        if not any(map(len, columns.values())):
            stats.empty_clients.append(client)
            continue
        first = next(iter(group.values()), columns)
        if group and (size >= limits.CHUNK_BYTES or _form(columns) != _form(first)):
            yield _typed(group, column_types, options)
            group, size = {}, 0
        group[client] = columns
        size += sum(map(_bytes, columns.values()))
    if group:
        yield _typed(group, column_types, options)


def id_text(key: Any) -> str:
    """The id that a store gives the client with that key."""
    return key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)


def _clients(data: Any, ids_suffice: bool) -> dict[str, Callable[[], Any]]:
    """Returns a function that loads each client's data, in order of id."""
    if hasattr(data, "create_tf_dataset_for_client"):
        keys, load = list(data.client_ids), data.create_tf_dataset_for_client
    elif isinstance(data, Mapping):
        keys, load = list(data), data.__getitem__
    elif isinstance(data, tuple) and any(hasattr(part, "client_ids") for part in data):
        raise errors.InputError(
            f"The data is a tuple of {len(data)} splits, such as `load_data` returns. Give one of "
            "them, as in `train, test = load_data()`."
        )
    elif ids_suffice and isinstance(data, Iterable):
        keys, load = list(data), str
    else:
        raise errors.InputError(
            f"The data is of type {type(data).__name__}. Give a ClientData, a mapping from id to "
            "that client's data, or a function that returns one."
        )
    clients: dict[str, Callable[[], Any]] = {}
    for key in keys:
        client = id_text(key)
        if key is None or not client or client in clients:
            raise errors.InputError(
                f"The client id {key!r} is empty, or is the same text as another. "
                "Give each client an id of its own."
            )
        clients[client] = functools.partial(load, key)
    return dict(sorted(clients.items()))


def _columns(value: Any, takes: Takes, positional: bool) -> _Columns:
    """Splits a client's data into columns. With `positional`, a list is a row's fields in order."""
    if hasattr(value, "as_numpy_iterator"):
        return _dataset_columns(value)
    holds_records = isinstance(value, list | tuple) and any(
        _parts(item) is not None for item in value[:1]
    )
    if takes is Takes.ONE_ROW and not (holds_records and isinstance(value, list)):
        return _transposed([value], positional)
    is_rows = isinstance(value, tuple) and (
        holds_records or all(np.isscalar(item) for item in value)
    )
    if _parts(value) is not None and not is_rows:
        columns = {name: _stacked(cells) for name, cells in _leaves(value)}
        lengths = {name: len(cells) for name, cells in columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"its columns differ in length: {lengths}.")
        return columns
    if hasattr(value, "shape"):
        return {fields.LONE_COLUMN: _stacked(value)}
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise TypeError(f"the program takes a sequence, such as a list, not {names.quoted(value)}.")
    return _transposed(list(endings.whole(value)), positional)


def _dataset_columns(dataset: Any) -> _Columns:
    ending = endings.of(dataset)
    if ending is endings.Ending.NEVER:
        raise ValueError("its dataset repeats for ever. Give `repeat` a count, or use `take`.")
    specs = [spec for _, spec in _leaves(dataset.element_spec)]
    if not all(hasattr(spec, "name") and spec.shape.is_fully_defined() for spec in specs):
        return _transposed(list(endings.whole(dataset)), positional=False)
    # Drawing an element from tf.data costs far more than copying it.
    batches: Iterable[Any] = (dict(_leaves(batch)) for batch in dataset.batch(_DATASET_BATCH))
    if ending is endings.Ending.UNKNOWN:
        batches = endings.limited(batches, lambda batch: len(next(iter(batch.values()))))
    batches = list(batches)
    columns = batches[0] if batches else {}
    return {name: np.concatenate([_tensor(batch[name]) for batch in batches]) for name in columns}


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """Returns a record's fields by name or position, or `None` for a tensor or a list of rows."""
    if isinstance(value, Mapping) or (hasattr(value, "columns") and hasattr(value, "items")):
        return dict(value.items())  # The keys of a dict or a pandas DataFrame may be numbers.
    # The language takes ragged and sparse tensors apart, but here each is one column.
    is_record = isinstance(value, tuple) or dataclasses.is_dataclass(value)
    if isinstance(value, list | structure.Struct) or (hasattr(value, "dtype") and not is_record):
        return None
    parts = containers.fields(value)
    return None if parts is None else {name or n: part for n, (name, part) in enumerate(parts)}


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    parts = _parts(value)
    # Within a record, a plain tuple of numbers is a vector.
    if parts is None or (path and type(value) is tuple and all(map(np.isscalar, value))):
        yield path or fields.LONE_COLUMN, value
        return
    for name, part in parts.items():
        yield from _leaves(part, f"{path}.{name}" if path else str(name).strip())


def _transposed(rows: list[Any], positional: bool) -> _Columns:
    if rows and positional and isinstance(rows[0], list):
        rows = [tuple(row) for row in rows]
    if rows and _parts(rows[0]) is None:
        return {fields.LONE_COLUMN: _stacked(rows)}
    records = [dict(_leaves(row)) for row in rows]
    columns = dict.fromkeys(name for record in records for name in record)
    return {name: _stacked([record.get(name) for record in records]) for name in columns}


def _stacked(cells: Any) -> _Cells:
    if hasattr(cells, "nested_row_splits"):  # A tf.RaggedTensor.
        cells = cells.to_list()
    try:
        stacked = _tensor(cells)
    except ValueError:
        return [_tensor(cell) for cell in cells]
    if not stacked.ndim:
        raise TypeError(f"each column must have a value for each row, not {names.quoted(cells)}.")
    if stacked.dtype == object and stacked.ndim == 1 and any(map(np.ndim, stacked[:1])):
        return [_tensor(cell) for cell in stacked]
    return stacked


def _tensor(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind in "US":  # These would spell numbers as text, and drop trailing NULs.
        return np.asarray(value, dtype=object)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _bytes(cells: _Cells) -> int:
    # Do not change these numbers: they decide where chunks end, and so a store's fingerprint,
    # which must be the same for a stored run to resume.
    if isinstance(cells, list):
        return sum(map(_bytes, cells))
    if cells.dtype == object:
        return sum(len(cell) if isinstance(cell, str | bytes) else 8 for cell in cells.flat)
    return cells.nbytes + 8 * len(cells) if cells.ndim else cells.nbytes


def _form(columns: _Columns) -> dict[str, tuple[np.dtype, int]]:
    """Returns each column's dtype and rank. Clients that share these can be joined unchanged."""
    return {
        name: (cells[0].dtype, cells[0].ndim)
        if isinstance(cells, list)
        else (cells.dtype, cells.ndim - 1)
        for name, cells in columns.items()
    }


def _typed(
    group: dict[str, _Columns], column_types: ColumnTypes, options: DataOptions
) -> pa.RecordBatch:
    clients, first = list(group), next(iter(group.values()))
    table = f"The data of client {clients[0]!r}"
    arrays: dict[str, pa.Array] = {}
    for name in first:
        try:
            array = _joined([columns[name] for columns in group.values()])
        except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
            if len(group) > 1:  # Find the client at fault.
                alone = [_typed({client: group[client]}, column_types, options) for client in group]
                return schemas.concatenate(alone)
            raise errors.InputError(
                f"{table} has values for {name!r} that are not tensors of one type ({error})."
            ) from None
        arrays.update(schemas.stored_columns(name, array))
    if not options.columns:
        arrays = _named_for_fields(arrays, column_types.fields)
    counts = np.array([len(next(iter(columns.values()))) for columns in group.values()])
    owners = np.repeat(np.arange(len(group)), counts)
    arrays[schemas.ORIGIN] = schemas.origins(0, np.arange(len(owners)) - splits_of(counts)[owners])
    arrays[schemas.CLIENT] = pa.array(clients, schemas.TEXT).take(owners)
    return column_types.apply(TracedRows(pa.record_batch(arrays), {}, options), None, table)


def _named_for_fields(arrays: dict[str, pa.Array], wanted: Sequence[Field]) -> dict[str, pa.Array]:
    """Renames the columns that came from tuples after the program's fields, in order."""
    if list(arrays) != [str(position) for position in range(len(wanted))]:
        return arrays
    return {field.name or fields.LONE_COLUMN: arrays[str(n)] for n, field in enumerate(wanted)}


def _joined(stacks: list[_Cells]) -> pa.Array:
    """Concatenates cells. A dimension in which they all agree becomes a list of fixed size."""
    arrays = [
        array
        for cells in stacks
        for array in ([cell[np.newaxis] for cell in cells] if isinstance(cells, list) else [cells])
    ]
    # An empty list shows neither the dtype nor the rank of its neighbours.
    ranks = {array.ndim for array in arrays if array.size} or {max(a.ndim for a in arrays)}
    if len(ranks) > 1:
        raise ValueError("they differ in rank")
    if ranks == {1}:
        filled = [array for array in arrays if array.size] or [arrays[0].ravel()]
        return pa.array(filled[0] if len(filled) == 1 else np.concatenate(filled))
    sizes = [array.shape[1] if array.ndim > 1 else 0 for array in arrays]
    merged = [a.reshape(len(a) * size, *a.shape[2:]) for a, size in zip(arrays, sizes, strict=True)]
    inner = _joined(list(merged))
    if len(set(sizes)) == 1 and sizes[0]:
        return pa.FixedSizeListArray.from_arrays(inner, sizes[0])
    lengths = np.repeat(sizes, [len(array) for array in arrays])
    return pa.LargeListArray.from_arrays(pa.array(splits_of(lengths)), inner)
