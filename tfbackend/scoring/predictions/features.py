"""Reads the fields that a model needs from a table's rows, as training read them."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfbackend import errors
from tfbackend.data import assignment, fields, gaps, names, schemas, shards
from tfbackend.data.fields import Field
from tfbackend.data.rows import TracedRows
from tfbackend.graphs.columns import Column


@dataclasses.dataclass(frozen=True)
class FeatureReader:
    """Chooses a table's columns for a model, and parses their cells.

    Attributes:
      fields: All of the program's fields, with the columns that they had in training, if known.
      needed: The positions of those that the model needs. These have the type of one row.
      training_flag: The `--columns` that training had.
    """

    fields: Sequence[Field]
    needed: Sequence[int]
    training_flag: Sequence[str]

    @property
    def training_columns(self) -> list[str]:
        """The columns that the needed fields had in training."""
        return [column for number in self.needed for column in self.fields[number].columns]

    def match(self, rows: TracedRows) -> list[Field]:
        """The needed fields, each with its columns among those of some rows of one file."""
        (source,), options = rows.sources.values(), rows.options
        if self.training_columns and options.columns == self.training_flag:
            options = dataclasses.replace(options, columns=())  # It could match others here.
        return fields.match_again(self.fields, self.needed, rows.batch.schema, options, source)

    def read(self, rows: TracedRows, trim_ids: bool) -> tuple[np.ndarray, list[Column]]:
        """Returns the positions of the rows that get a prediction, and those rows' fields."""
        matched = self.match(rows)
        used = list(dict.fromkeys(column for field in matched for column in field.columns))
        usable = np.flatnonzero(~_left_out(rows, used))
        if not len(usable):
            return usable, []
        batch = rows.batch.select([*used, schemas.ORIGIN])
        rows = dataclasses.replace(rows, batch=batch.take(usable))
        if rows.options.client_column and (name := names.find(rows.options.client_column, used)):
            ids = assignment.key_column(rows, name, trim_ids, "client id")
            rows = dataclasses.replace(
                rows, batch=rows.batch.set_column(used.index(name), name, ids)
            )
        return usable, [shards.field_column(field, *rows.tensors(field)) for field in matched]


def _left_out(rows: TracedRows, used: Sequence[str]) -> np.ndarray:
    """The rows that lack a cell of the model's, and that training would not have read.

    Any other row that lacks one is an error.
    """
    batch, options = rows.batch, rows.options
    columns = schemas.user_columns(batch.schema)
    found = filter(None, (names.find(name, columns) for name in options.drop_empty))
    markers = options.missing, options.decimal_mark
    dropped = {name: ~_as_mask(gaps.is_filled(batch[name], *markers)) for name in found}
    lacking = {name: dropped[name] for name in used if name in dropped}
    for name in used:
        if name not in dropped and options.filler(name) is None:
            lacking[name] = _as_mask(gaps.emptied(batch[name], *markers).is_null())
    lacking = {name: is_gap for name, is_gap in lacking.items() if is_gap.any()}
    if not lacking:
        return np.zeros(batch.num_rows, bool)
    is_blank = np.all([_as_mask(batch[name].is_null()) for name in columns], axis=0)
    is_unread = np.any([is_blank, *dropped.values()], axis=0)
    for name, is_gap in lacking.items():
        if (unexplained := is_gap & ~is_unread).any():
            raise errors.InputError(
                f"{rows.place(int(unexplained.argmax()))}, column {name!r}: the cell is empty. "
                f"Say what that means with --fill_empty {shlex.quote(name + '=VALUE')}, or give "
                f"such rows no prediction with --drop_empty {shlex.quote(name)}."
            )
    return np.any(list(lacking.values()), axis=0)


def _as_mask(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)
