"""Reads a store's clients as the kernel's arrays, with no Python loop over rows or clients."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
import pyarrow as pa

from tfbackend import errors, plurals, storage
from tfbackend.data import cells, fields, names, schemas
from tfbackend.data.fields import Field, Takes
from tfbackend.data.options import DataOptions
from tfbackend.data.rows import TracedRows
from tfbackend.data.store import ClientStore, Indices
from tfbackend.graphs.columns import Column, Layout, Packed, Sequences, Shard, splits_of
from tfbackend.language import arrays, leaves, types

# What `shards` reads at a time. A larger client comes alone.
SHARD_BYTES = 32 << 20
_CLIENT_OVERHEAD_BYTES = 64


class ShardReader:
    """Reads a store's clients as values of a program's client type. Safe to share among threads.

    Attributes:
      store: The store.
      client_type: The type of one client's value.
    """

    def __init__(
        self,
        store: ClientStore | storage.Path,
        client_type: types.Type,
        options: DataOptions | None = None,
    ) -> None:
        """Raises `InputError` if the store's columns cannot make that type."""
        self.store = store if isinstance(store, ClientStore) else ClientStore.open(store)
        self.client_type = client_type
        stored, options = self.store.manifest, options or DataOptions()
        self._options = dataclasses.replace(
            options,
            fill_empty=(*stored.fill_empty, *options.fill_empty),
            decimal_mark=options.decimal_mark or stored.decimal_mark,
            missing=(*stored.missing, *options.missing),
        )
        self._takes = fields.takes(client_type)
        self._sources = dict(enumerate(stored.sources))
        self._fields = fields.match(
            fields.declared(client_type, options.batch_size),
            self.store.schema,
            stored.client_column,
            self._options,
            f"The store {self.store.path}",
            stored.sources,
        )
        used = {column for field in self._fields for column in field.columns}
        used.add(schemas.ORIGIN)
        self._columns = [name for name in self.store.schema.names if name in used]
        if self._takes is Takes.ONE_ROW and self.store.num_rows != len(self.store):
            self._check_single_rows(self.store.checked(None))

    @property
    def cell_options(self) -> dict[str, Any]:
        """How cells are read, with the store's own defaults, which its fingerprint leaves out."""
        # Of two equal rules, the later is the one that counts.
        rules = list(dict.fromkeys(reversed(self._options.fill_empty)))[::-1]
        missing = {"missing": sorted(set(self._options.missing))} if self._options.missing else {}
        return {"fill_empty": rules, "decimal_mark": self._options.decimal_mark, **missing}

    @property
    def table_layout(self) -> dict[str, Any]:
        """How the store's tables were read, if it had any, and the columns of each field."""
        stored = self.store.manifest
        options = stored.options or {"client_column": stored.client_column}
        return {
            "options": options if stored.sources else None,
            "field_columns": [list(field.columns) for field in self._fields],
        }

    def read(self, indices: Indices) -> Shard:
        """Reads the clients at those indices, in that order. The arrays may be read-only."""
        chosen = self.store.checked(indices)
        return Shard(_Ids(self.store, chosen), self._leaves(chosen))

    def shards(self, indices: Indices, shard_bytes: int = SHARD_BYTES) -> Iterator[Shard]:
        """Reads clients in shards of about equal size, so memory does not grow with the cohort."""
        chosen = self.store.checked(indices)
        if not len(chosen):
            return
        sizes = self.store.byte_counts(chosen) + _CLIENT_OVERHEAD_BYTES
        bounds = splits_of(sizes)
        count = -(-bounds[-1] // shard_bytes)
        shard_of = bounds[:-1] // -(-bounds[-1] // count)
        starts_shard = (np.diff(shard_of) > 0) | (sizes[1:] > shard_bytes)
        for members in np.split(chosen, np.flatnonzero(starts_shard) + 1):
            yield self.read(members)

    def values(self, indices: Indices) -> list[Any]:
        """Reads clients as plain Python values for a computation. It is slower than `read`."""
        record_type = fields.record_type(self.client_type)

        def record(tensors: Sequence[np.ndarray]) -> Any:
            return leaves.pack_value([arrays.from_array(np.array(t)) for t in tensors], record_type)

        shard = self.read(indices)
        first = shard.leaves[0] if shard.leaves else None
        if isinstance(first, Sequences):
            return [[record(element) for element in first[n]] for n in range(len(shard))]
        columns = [leaf for leaf in shard.leaves if isinstance(leaf, Column)]
        return [record([column[n] for column in columns]) for n in range(len(shard))]

    def _leaves(self, chosen: np.ndarray) -> list[Packed]:
        if self._takes is Takes.ID:
            return [Column(cells.to_numpy(self.store.id_array(chosen), np.dtype(np.str_)))]
        counts = self.store.row_counts(chosen)

        def ids() -> pa.Array:
            return self.store.id_array(np.repeat(chosen, counts))

        rows = TracedRows(self.store.rows(chosen, self._columns), self._sources, self._options, ids)
        if self._takes is Takes.ONE_ROW:
            self._check_single_rows(chosen)
            return [field_column(field, *rows.tensors(field)) for field in self._fields]
        batch_size = self._options.batch_size
        if batch_size is None:
            columns = [field_column(field, *rows.tensors(field)) for field in self._fields]
            return [Sequences(splits_of(counts), tuple(columns))]
        offsets, batch_splits = _batches(counts, batch_size)
        columns = [_batched_column(field, rows, batch_splits) for field in self._fields]
        return [Sequences(offsets, tuple(columns))]

    def _check_single_rows(self, chosen: np.ndarray) -> None:
        counts = self.store.row_counts(chosen)
        if (counts != 1).any():
            first = int((counts != 1).argmax())
            (client,) = self.store.client_ids(chosen[first : first + 1])
            raise errors.InputError(
                f"Client {names.quoted(client)} has {counts[first]} rows, but the program takes "
                f"{self.client_type}, which is one row. To take all of a client's rows, declare "
                "its value as a tff.SequenceType."
            )


def _batches(counts: np.ndarray, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each client starts among the batches, and each batch among the rows."""
    batch_size = min(batch_size, int(counts.max(initial=1)))  # A huge one would overflow.
    batch_counts = -(-counts // batch_size)
    offsets, row_offsets = splits_of(batch_counts), splits_of(counts)
    within_client = np.arange(offsets[-1]) - np.repeat(offsets[:-1], batch_counts)
    starts = np.repeat(row_offsets[:-1], batch_counts) + within_client * batch_size
    return offsets, np.append(starts, row_offsets[-1])


def _batched_column(field: Field, rows: TracedRows, splits: np.ndarray) -> Column:
    values, row_shapes = rows.tensors(field)
    sizes, first_shapes = np.diff(splits), row_shapes[splits[:-1]]
    if field.row_shape is None or None in field.row_shape:
        uneven = (row_shapes != np.repeat(first_shapes, sizes, axis=0)).any(axis=1)
        if uneven.any():
            raise errors.InputError(
                f"{rows.place(int(uneven.argmax()))}: the rows of one batch differ in the shape of "
                f"{field}. Let the program take single rows and pad them with `padded_batch`."
            )
    fixed_size = field.type.shape[0] if field.type.shape else None
    if fixed_size is not None and (sizes != fixed_size).any():
        short = int((sizes != fixed_size).argmax())
        raise errors.InputError(
            f"{rows.place(int(splits[short]))} starts a last batch of "
            f"{plurals.count(sizes[short], 'row')}, too few for {field}. Declare the batch "
            "dimension as None."
        )
    return field_column(field, values, np.column_stack([sizes, first_shapes]))


def field_column(field: Field, values: np.ndarray, shapes: np.ndarray) -> Column:
    """Wraps concatenated tensors as a column, in the layout of the field's type."""
    layout, (count, rank) = Layout.of(field.type), shapes.shape
    known = [size for size in field.type.shape or () if size is not None]
    if layout is Layout.STACKED:
        return Column(values.reshape(count, *known))
    if layout is Layout.ROWS:
        splits = splits_of(shapes[:, 0])
        return Column(values.reshape(splits[-1], *known), splits)
    shape_column = Column(shapes.ravel(), np.arange(count + 1, dtype=np.int64) * rank)
    return Column(values, splits_of(shapes.prod(axis=1)), shape_column)


class _Ids(Sequence[str]):
    """Client ids that become Python strings only if they are looked at."""

    def __init__(self, store: ClientStore, indices: np.ndarray) -> None:
        self._store = store
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[str]:
        return iter(self._store.client_ids(self._indices))

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return _Ids(self._store, self._indices[index])
        return self._store.client_ids([self._indices[index]])[0]
