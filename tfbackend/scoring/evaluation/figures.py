"""Reads the clients' figures that a job has left, as a table and as their spread."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tfbackend import storage
from tfbackend.data import names, schemas
from tfbackend.language import leaves, types
from tfbackend.mapreduce.model_use import client_sample, evaluation
from tfbackend.rounds import npz
from tfbackend.runs.spread import summary
from tfbackend.scoring import table_files

_LOGGER = logging.getLogger(__name__)

_CLIENT = "client"
_COUNTERS = ("num_examples", "num_batches")


class ClientFigures:
    """Each client's metrics, in the order of their ids.

    Args:
        parts: The files of a job's `Outcome`.
        metrics_type: The type of all the model's metrics.
    """

    def __init__(self, parts: Sequence[str], metrics_type: types.Type) -> None:
        self._parts = parts
        named = zip(
            summary.metric_names(metrics_type), leaves.leaf_types(metrics_type), strict=True
        )
        self._all: list[tuple[str, Any]] = list(named)
        self._kept = [(name, leaf) for name, leaf in self._all if evaluation.fits_a_row(leaf)]

    def spread(self) -> summary.Spread:
        """Exact for any number of clients, so it holds each one's id and scalars in memory."""
        scalars = [
            n for n, (_, leaf) in enumerate(self._kept) if client_sample.is_scalar_number(leaf)
        ]
        id_parts, value_parts = [], []
        for ids, has_examples, values in self._read():
            id_parts.append(ids.filter(has_examples))
            value_parts.append([values[n][has_examples] for n in scalars])
        ids = pa.chunked_array(id_parts, schemas.TEXT)
        columns = map(np.concatenate, zip(*value_parts, strict=True))
        figures = {self._kept[n][0]: column for n, column in zip(scalars, columns, strict=False)}
        return summary.summarise(figures, len(ids), lambda position: ids[position].as_py())

    def write(self, path: storage.Path) -> None:
        """Writes a row for each client. One with no examples has only its counts."""
        if left_out := [name for name, leaf in self._all if not evaluation.fits_a_row(leaf)]:
            _LOGGER.warning(
                "%s has no columns for %s: they need a fixed shape of at most %s real numbers.",
                path,
                names.listed(left_out),
                f"{evaluation.MAX_COLUMNS:,}",
            )
        fields = [
            (_column_name(name, index), pa.from_numpy_dtype(_column_dtype(leaf)))
            for name, leaf in self._kept
            for index in np.ndindex(leaf.shape)
        ]
        schema = pa.schema([(_CLIENT, schemas.TEXT), *fields])
        table_files.write(path, schema, self._batches(schema))

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for ids, has_examples, values in self._read():
            columns = [ids]
            for (name, leaf), each in zip(self._kept, values, strict=True):
                # Over no examples, a ratio's 0 would pass for a result.
                is_count = name in _COUNTERS or leaf.dtype.kind in "iu"
                by_entry = each.reshape(len(ids), -1).T
                columns += (pa.array(c, mask=None if is_count else ~has_examples) for c in by_entry)
            yield pa.record_batch(columns, schema)

    def _read(self) -> Iterator[tuple[pa.Array, np.ndarray, list[np.ndarray]]]:
        """For each part: its ids, whether each has examples, and the values of each metric."""
        dtypes = [_column_dtype(leaf) for _, leaf in self._kept]
        for path in self._parts:
            ids, counts, *columns = npz.loads(storage.read_bytes(path))
            values = [c.values.astype(dtype) for c, dtype in zip(columns, dtypes, strict=True)]
            yield pa.array(ids, pa.binary()).cast(schemas.TEXT), counts.values > 0, values


def _column_name(metric: str, index: tuple[int, ...]) -> str:
    name = "/".join([metric, *map(str, index)])
    return f"metric/{name}" if name == _CLIENT else name


def _column_dtype(leaf: Any) -> np.dtype:
    """Few readers of tables know 16-bit floats."""
    is_narrow = leaf.dtype.kind in "fV" and leaf.dtype.itemsize < 4
    return np.dtype(np.float32) if is_narrow else leaf.dtype
