"""The three steps that write predictions: cut tables into pieces, predict for each, join them.

Rows pass between the steps as files in a scratch folder. A file's name and contents follow from
the step's arguments, and it appears whole, so a step may be run again or twice at once.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import assignment, fetching, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import tables
from tfbackend.data.readers.read_context import Chunk, ReadContext, TableFile
from tfbackend.data.rows import TracedRows
from tfbackend.scoring import table_files
from tfbackend.scoring.predictions import outputs
from tfbackend.scoring.predictions.features import FeatureReader
from tfbackend.scoring.table_options import TrainingTable

if TYPE_CHECKING:
    from tfbackend.scoring.predictions.model import TrainedModel

PIECE_ROWS = 1 << 14

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ROWS, _PREDICTIONS = "rows", "predictions"


@dataclasses.dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file, which are stored as it has them, with their origins last.

    Attributes:
      position: Its file's place among those that are read, and its own place in the file.
      typed_by_hand: As in a `Chunk`.
      notes: What was skipped or inferred while reading, since the piece before.
    """

    position: tuple[int, int]
    source: Source
    typed_by_hand: bool
    options: DataOptions
    notes: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Predicted:
    """A piece whose predictions are stored.

    Attributes:
      schema_hash: Equal for pieces whose rows have the same schema.
      left_out: How many of its rows have no prediction.
      first_left_out: Where the first of those came from.
    """

    position: tuple[int, int]
    rows: int
    schema_hash: bytes
    left_out: int
    first_left_out: str | None
    notes: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Steps:
    """The steps, in order. It holds no rows and no model, so workers can be sent it.

    Attributes:
      out: The file to write.
      scratch: A folder that every worker can reach.
      training: How the run read its table.
      given: The options that override training's.
      features: What the model needs of a row.
      suffixes: The ends of the names of the predictions' columns.
    """

    out: str
    scratch: str
    training: TrainingTable
    given: DataOptions
    features: FeatureReader
    suffixes: Sequence[str]

    def cut(self, number: int, file: TableFile) -> Iterator[Piece]:
        """Reads a file, or some of its row groups, into pieces."""
        notes: list[str] = []
        options = self.training.options_for(file, self.given, notes, self.features.training_columns)
        chunks = _slices(tables.read(ReadContext(file, options, notes, as_given=True)))
        for count, (chunk, is_last) in enumerate(_marking_the_last(chunks)):
            found = notes if is_last else []
            piece = Piece((number, count), chunk.source, chunk.typed_by_hand, options, found)
            rows = chunk.rows.append_column(schemas.ORIGIN, schemas.origins(0, chunk.numbers))
            if not count:  # A missing column is reported before the rest is read.
                self.features.match(_traced(rows[:1], piece))
            self._write(_ROWS, piece.position, rows.schema, [rows])
            yield piece

    def predict(self, piece: Piece, model: TrainedModel, threads: int) -> Predicted:
        """Stores a prediction for each row of a piece, or nulls."""
        stored = self._rows(piece)
        rows = _traced(stored, piece)
        count = rows.batch.num_rows
        trim_ids = piece.typed_by_hand and not piece.options.verbatim
        usable, features = self.features.read(rows, trim_ids)
        batches = (
            model.predict(features, lambda row: rows.place(int(usable[row])), threads)
            if len(usable)
            else ()
        )
        schema, is_null = model.schema, []

        def noted(batch: pa.RecordBatch) -> pa.RecordBatch:
            is_null.append(batch[0].is_null())
            return batch

        spread = _spread(batches, usable, count, schema)
        self._write(_PREDICTIONS, piece.position, schema, map(noted, spread))
        left_out = np.flatnonzero(pa.chunked_array(is_null, pa.bool_()).to_numpy())
        first = rows.place(int(left_out[0])) if len(left_out) else None
        schema_hash = hashlib.sha256(stored.schema.serialize()).digest()
        return Predicted(piece.position, count, schema_hash, len(left_out), first, piece.notes)

    def join(self, predicted: Iterable[Predicted]) -> None:
        """Writes the output, and then what `summary` reads."""
        pieces = sorted(predicted, key=lambda piece: piece.position)
        if not pieces:
            raise errors.InputError("The table is empty: it has no rows, and names no columns.")
        table = self._table_schema(pieces)
        columns = outputs.column_names(self.suffixes, table.names)
        with self._reader(_PREDICTIONS, pieces[0].position) as reader:
            added = map(pa.field, columns, reader.schema.types)
        schema = pa.schema([*table, *added], table.metadata)
        stored = zip(pieces, fetching.each(self._rows, pieces, self.scratch), strict=True)
        joined = (batch for each in stored for batch in self._joined(*each, table, schema))
        table_files.write(self.out, schema, joined)
        summary = {
            "rows": sum(piece.rows for piece in pieces),
            "rows_without_prediction": sum(piece.left_out for piece in pieces),
            "columns": columns,
            "first_left_out": next(filter(None, (p.first_left_out for p in pieces)), None),
            "notes": list(dict.fromkeys(note for piece in pieces for note in piece.notes)),
        }
        storage.write_bytes(self._summary_path, json.dumps(summary).encode())

    def summary(self) -> dict[str, Any]:
        """The counts, the new columns and the notes, once the output is written."""
        return json.loads(storage.read_bytes(self._summary_path))

    def _table_schema(self, pieces: Sequence[Predicted]) -> pa.Schema:
        """The columns of all the files. Metadata, such as pandas's, is kept if they agree."""
        distinct: list[pa.Schema] = []
        for piece in {piece.schema_hash: piece for piece in pieces}.values():
            with self._reader(_ROWS, piece.position) as reader:
                schema = reader.schema.remove(len(reader.schema) - 1)
            if schema not in distinct:
                distinct.append(schema)
        return distinct[0] if len(distinct) == 1 else schemas.unify(distinct)

    def _rows(self, piece: Piece | Predicted) -> pa.RecordBatch:
        data = storage.read_bytes(self._path(_ROWS, piece.position))
        return pa.ipc.open_stream(data).read_next_batch()

    def _joined(
        self, piece: Predicted, rows: pa.RecordBatch, table: pa.Schema, schema: pa.Schema
    ) -> Iterator[pa.RecordBatch]:
        rows, start = schemas.conform(rows.remove_column(rows.num_columns - 1), table), 0
        with self._reader(_PREDICTIONS, piece.position) as reader:
            for predictions in reader:
                beside = rows.slice(start, predictions.num_rows)
                yield pa.record_batch([*beside.columns, *predictions.columns], schema)
                start += predictions.num_rows
        if start != piece.rows:
            raise errors.RunError(f"A file in {self.scratch} is cut short. Repeat the command.")

    def _write(
        self,
        kind: str,
        position: tuple[int, int],
        schema: pa.Schema,
        rows: Iterable[pa.RecordBatch],
    ) -> None:
        with (
            storage.open_write(self._path(kind, position)) as stream,
            pa.ipc.new_stream(stream, schema, options=_COMPRESSED) as writer,
        ):
            for batch in rows:
                writer.write_batch(batch)

    @contextlib.contextmanager
    def _reader(self, kind: str, position: tuple[int, int]) -> Iterator[pa.RecordBatchReader]:
        with storage.open_read(self._path(kind, position)) as stream:
            yield pa.ipc.open_stream(stream)

    def _path(self, kind: str, position: tuple[int, int]) -> str:
        return storage.join(self.scratch, kind, "{}-{}.arrows".format(*position))

    @property
    def _summary_path(self) -> str:
        return storage.join(self.scratch, "summary.json")


def _slices(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Chunks of few enough rows that one file keeps many workers busy."""
    for chunk in chunks:
        count = math.ceil(len(chunk.rows) / PIECE_ROWS) or 1
        bounds = np.arange(count + 1) * len(chunk.rows) // count
        for part in itertools.starmap(slice, itertools.pairwise(bounds.tolist())):
            yield chunk._replace(rows=chunk.rows[part], numbers=chunk.numbers[part])


def _marking_the_last(chunks: Iterator[Chunk]) -> Iterator[tuple[Chunk, bool]]:
    held = next(chunks, None)
    while held is not None:
        following = next(chunks, None)
        yield held, following is None
        held = following


def _traced(stored: pa.RecordBatch, piece: Piece) -> TracedRows:
    """A stored piece with its cells as partitioning sees them."""
    *cells, origins = stored.columns
    keys = itertools.repeat(piece.options.client_column)
    columns = map(schemas.stored_columns, stored.schema.names, cells, keys)
    rows = pa.record_batch(dict(column for flattened in columns for column in flattened))
    chunk = Chunk(rows, origins.to_numpy(), piece.source, piece.typed_by_hand)
    batch = assignment.with_origins(chunk, 0, piece.options)
    return TracedRows(batch, {0: piece.source}, piece.options)


def _spread(
    batches: Iterable[pa.RecordBatch], positions: np.ndarray, count: int, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    """Batches for the rows at `positions`, with nulls for the others among `count` rows."""
    done = 0
    for batch in batches:
        own, positions = np.split(positions, [batch.num_rows])
        picks = np.full(own[-1] + 1 - done, -1)
        picks[own - done] = np.arange(len(own))
        yield batch if len(picks) == len(own) else batch.take(pa.array(picks, mask=picks < 0))
        done += len(picks)
    if done < count:
        yield outputs.nulls(count - done, schema)
