"""Rows that know where they came from, so that a bad cell is named by file, line and column."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import errors
from tfbackend.data import cells, gaps, names, numerals, schemas
from tfbackend.data.fields import Field
from tfbackend.data.manifest import Source
from tfbackend.data.options import DataOptions


@dataclasses.dataclass(frozen=True)
class TracedRows:
    """Rows with an `ORIGIN` column.

    Attributes:
      batch: The rows.
      sources: The files that they came from, by number. There are none for a Python object.
      options: What the user has said of their cells.
      look_up_ids: Gives each row's client id, for rows that have no `CLIENT` column.
    """

    batch: pa.RecordBatch
    sources: Mapping[int, Source]
    options: DataOptions
    look_up_ids: Callable[[], pa.Array] | None = None

    def converted(self, field: Field, column: str) -> pa.Array:
        """One of a field's columns in the field's dtype. The client column gives the ids."""
        given = self.batch[column] if column in self._columns else self._ids
        comma_rows = functools.partial(self._comma_rows, column) if self._comma_sources else None
        marks = numerals.Marks(self.options.decimal_mark, comma_rows)
        filler = self.options.filler(column)
        with self.locating(column):
            self.check_formulas(given)
            return cells.convert(
                given, field.type.dtype, field.cell_shape, marks, filler, self.options.missing
            )

    def check_formulas(self, column: pa.Array) -> None:
        """Raises `CellError` where a sheet's formula gave no value, unless that counts as empty."""
        if column.type == schemas.TEXT and self._sheets:
            in_sheets = np.isin(schemas.source_of(self._origins), self._sheets)
            gaps.refuse_failed_formulas(gaps.emptied(column, self.options.missing), in_sheets)

    def tensors(self, field: Field) -> tuple[np.ndarray, np.ndarray]:
        """A field's values for all the rows, end to end, and its shape in each row."""
        if len(field.columns) == 1:
            return self._column_tensors(field, field.columns[0])
        count = len(field.columns)
        shape = [count if size is None else size for size in field.row_shape or (None,)]
        shapes = np.broadcast_to(shape, (self.batch.num_rows, len(shape)))
        if self._need_no_conversion(field):  # With hundreds of columns, looking at each is slow.
            return self.batch.select(field.columns).to_tensor().to_numpy().ravel(), shapes
        vectors = [self._column_tensors(field, column)[0] for column in field.columns]
        return np.stack(vectors).T.ravel(), shapes

    def typed(self, fields: Sequence[Field], keep_unused: bool) -> pa.RecordBatch:
        """The rows with the fields' columns checked, and in the fields' dtypes."""
        versions: dict[str, list[pa.Array]] = {}
        for field in fields:
            for column in field.columns:
                converted = self.converted(field, column)
                with self.locating(column):
                    cells.tensors(converted, field.cell_shape)
                versions.setdefault(column, []).append(converted)
        arrays = {}
        for name, given in zip(self.batch.schema.names, self.batch.columns, strict=True):
            if len({array.type for array in versions.get(name, ())}) == 1:
                arrays[name] = versions[name][0]
            elif keep_unused or name in versions or name in (schemas.CLIENT, schemas.ORIGIN):
                arrays[name] = given  # Unused, or read as two types.
        return pa.record_batch(arrays)

    def place(self, row: int) -> str:
        """Where a row came from, such as `events.csv, line 12`."""
        origin = self._origins[row]
        line = schemas.line_of(origin)
        if not self.sources:
            return f"Client {names.quoted(self._ids[row].as_py())}, element {line}"
        source = self.sources[int(schemas.source_of(origin))]
        return f"{source.path}, {source.unit} {line}"

    @contextlib.contextmanager
    def locating(self, column: str) -> Iterator[None]:
        """Reports an error about a cell of that column with the cell's place."""
        try:
            yield
        except numerals.CellError as error:
            message = f"{self.place(error.row)}, column {column!r}: {error.problem}"
            if isinstance(error, cells.EmptyCellError):
                message += (
                    f" Say what that means with --fill_empty {shlex.quote(column + '=VALUE')}, "
                    f"or partition with --drop_empty {shlex.quote(column)} to leave such rows out."
                )
            raise errors.InputError(message) from None
        except cells.FillerError as error:
            raise errors.InputError(f"--fill_empty for column {column!r}: {error}") from None

    def _column_tensors(self, field: Field, column: str) -> tuple[np.ndarray, np.ndarray]:
        converted = self.converted(field, column)
        with self.locating(column):
            values, shapes = cells.tensors(converted, field.cell_shape)
        return cells.to_numpy(values, field.type.dtype), shapes

    def _need_no_conversion(self, field: Field) -> bool:
        dtype = field.type.dtype
        if dtype.kind not in "iuf" or not self._columns.issuperset(field.columns):
            return False
        if gaps.numbers_among(self.options.missing):
            return False
        chosen = self.batch.select(field.columns)
        is_typed = {schemas.type_name(held) for held in set(chosen.schema.types)} == {dtype.name}
        return is_typed and len(chosen) > 0 and not any(one.null_count for one in chosen.columns)

    @functools.cached_property
    def _columns(self) -> frozenset[str]:
        return frozenset(self.batch.schema.names)

    @functools.cached_property
    def _ids(self) -> pa.Array:
        return self.batch[schemas.CLIENT] if self.look_up_ids is None else self.look_up_ids()

    @functools.cached_property
    def _origins(self) -> np.ndarray:
        return self.batch[schemas.ORIGIN].to_numpy()

    @functools.cached_property
    def _sheets(self) -> list[int]:
        return [number for number, source in self.sources.items() if source.is_sheet]

    @functools.cached_property
    def _comma_sources(self) -> dict[int, Source]:
        return {number: source for number, source in self.sources.items() if source.comma_columns}

    def _comma_rows(self, column: str) -> np.ndarray:
        numbers = [
            number
            for number, source in self._comma_sources.items()
            if names.fold(column) in source.comma_columns
        ]
        return np.isin(schemas.source_of(self._origins), numbers)
