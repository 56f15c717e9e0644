"""Reads the fields that a model needs from a table's rows, as training read them."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfbackend import errors
from tfbackend.data import assignment, fields, names, schemas, shards
from tfbackend.data.fields import Field
from tfbackend.data.options import DataOptions
from tfbackend.data.rows import TracedRows
from tfbackend.graphs.columns import Column


@dataclasses.dataclass(frozen=True)
class FeatureReader:
    """Chooses a table's columns for a model, and parses their cells.

    Attributes:
      fields: All of the program's fields, with the columns that they had in training, if known.
      needed: The positions of those that the model needs. These have the type of one row.
    """

    fields: Sequence[Field]
    needed: Sequence[int]

    @property
    def training_columns(self) -> list[str]:
        """The columns that the needed fields had in training."""
        return [column for number in self.needed for column in self.fields[number].columns]

    def match(self, schema: pa.Schema, options: DataOptions, table: str) -> list[Field]:
        """The needed fields, each with its columns among those of `schema`."""
        return fields.match_again(self.fields, self.needed, schema, options, table)

    def read(self, rows: TracedRows, table: str) -> tuple[np.ndarray, list[Column]]:
        """Returns the positions of the rows that get a prediction, and those rows' fields."""
        matched = self.match(rows.batch.schema, rows.options, table)
        used = list(dict.fromkeys(column for field in matched for column in field.columns))
        usable = np.flatnonzero(~_left_out(rows, used))
        if not len(usable):
            return usable, []
        rows = dataclasses.replace(rows, batch=rows.batch.select([*used, schemas.ORIGIN]))
        if len(usable) < rows.batch.num_rows:
            rows = dataclasses.replace(rows, batch=rows.batch.take(usable))
        rows = _with_client_ids(rows)
        return usable, [shards.field_column(field, *rows.tensors(field)) for field in matched]


def _left_out(rows: TracedRows, used: Sequence[str]) -> np.ndarray:
    """The rows that lack a cell of the model's, and that training would not have read.

    Any other row that lacks one is an error.
    """
    batch, options = rows.batch, rows.options
    columns = schemas.user_columns(batch.schema)
    found = (names.find(name, columns) for name in options.drop_empty)
    dropped = {name: assignment.is_empty(batch[name]) for name in found if name is not None}
    gaps = {
        name: dropped[name] if name in dropped else batch[name].is_null().to_numpy(False)
        for name in used
        if name in dropped or (batch[name].null_count and options.filler(name) is None)
    }
    if not gaps:
        return np.zeros(batch.num_rows, bool)
    is_blank = np.all([batch[name].is_null().to_numpy(False) for name in columns], axis=0)
    is_unread = np.any([is_blank, *dropped.values()], axis=0)
    for name, gap in gaps.items():
        if (unexplained := gap & ~is_unread).any():
            raise errors.InputError(
                f"{rows.place(int(unexplained.argmax()))}, column {name!r}: the cell is empty. "
                f"Say what that means with --fill_empty {shlex.quote(name + '=VALUE')}, or give "
                f"such rows no prediction with --drop_empty {shlex.quote(name)}."
            )
    return np.any(list(gaps.values()), axis=0)


def _with_client_ids(rows: TracedRows) -> TracedRows:
    return rows
