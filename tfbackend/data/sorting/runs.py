"""Runs, which are files of rows in order of client: writing, merging and reading them.

A store's fingerprint depends on the runs as they were first written: their blocks decide where the
parts start, and their order how a part is laid out in memory. Merging preserves both.
"""

from __future__ import annotations

import bisect
import collections
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import storage
from tfbackend.data import blocks, schemas, sorting
from tfbackend.data.sorting import reordering

# For each block of a run: its first and last id, and its extent.
INDEX = pa.schema(
    dict.fromkeys(["first", "last"], schemas.TEXT)
    | dict.fromkeys(["offset", "bytes", "checksum"], pa.int64())
)

# In a merged run, which of the original runs a row is from, counted from `Run.position`.
_MEMBER = pa.field(" run", pa.uint8())
# On a disk, reading a piece of each of so many runs costs less than merging them.
_UNMERGED_LOCAL_RUNS = 256


@dataclasses.dataclass(frozen=True)
class Run:
    """A file of sorted rows, or some consecutive blocks of one.

    Attributes:
      position: Its share of the tasks, then 32 bits for its number there. It orders the runs.
      index: An entry of `INDEX` for each block.
    """

    path: str
    schema: pa.Schema
    position: int
    index: pa.RecordBatch

    @property
    def extents(self) -> list[blocks.Extent]:
        return list(zip(*(column.to_pylist() for column in self.index.columns[2:]), strict=True))

    def between(self, start: str, stop: str | None) -> Run:
        """The blocks that may hold the clients from `start` up to `stop`."""
        first = bisect.bisect_left(self.index["last"], start, key=_text)
        ids = self.index["first"]
        end = len(ids) if stop is None else bisect.bisect_left(ids, stop, key=_text)
        return dataclasses.replace(self, index=self.index[first:end])


@dataclasses.dataclass(frozen=True)
class Written:
    """What a share of the tasks has left. The indexes are in a file, so it is small.

    Attributes:
      index_path: The file, which has the index of all the original runs and then each of `files`.
      files: Each run's path, schema and position.
      schemas: The schema of each original run, in order.
    """

    index_path: str
    files: list[tuple[str, pa.Schema, int]]
    schemas: list[pa.Schema]

    def load(self) -> tuple[pa.RecordBatch, list[Run]]:
        """The index of all the original runs, and the runs that are stored."""
        reader = pa.ipc.open_file(storage.read_bytes(self.index_path))
        originals, *indexes = map(reader.get_batch, range(reader.num_record_batches))
        pairs = zip(self.files, indexes, strict=True)
        return originals, [Run(*file, index) for file, index in pairs]


def write(
    folder: str, share: int, shares: int, tasks: Iterable[Iterable[pa.RecordBatch]], run_bytes: int
) -> Written:
    """Sorts the rows of one of so many shares of the tasks. They have a `CLIENT` column."""
    originals: list[Run] = []
    stored: list[Run] = []
    batches = itertools.chain.from_iterable(_in_runs(rows, run_bytes) for rows in tasks)
    with sorting.spool(folder) as spool:
        written = map(_Spooler(spool, share).write, batches)
        while held := list(itertools.islice(written, sorting.MAX_SPOOLED)):
            originals += held
            is_few = storage.is_local(folder) and len(originals) * shares <= _UNMERGED_LOCAL_RUNS
            for alike in ([run] for run in held) if is_few else _by_schema(held):
                path = sorting.scratch(folder, os.path.basename(alike[0].path))
                run = _merge(alike, path, run_bytes) if len(alike) > 1 else _move(alike[0], path)
                stored.append(run)
    index_path = sorting.scratch(folder, f"index-{share:05}.arrow")
    whole = pa.concat_batches(
        [pa.RecordBatch.from_pylist([], INDEX), *(r.index for r in originals)]
    )
    blocks.write(index_path, INDEX, [whole, *(run.index for run in stored)])
    files = [(run.path, run.schema, run.position) for run in stored]
    return Written(index_path, files, [run.schema for run in originals])


def ranges(indexes: Sequence[pa.RecordBatch], part_bytes: int) -> list[tuple[str, str | None]]:
    """Cuts the ids into at least one range, each with blocks of about that size starting in it."""
    landmarks = pa.Table.from_batches(indexes, INDEX).select(["first", "offset", "bytes"])
    landmarks = landmarks.combine_chunks()
    keys = [(name, "ascending") for name in landmarks.column_names]
    order, ids = pc.sort_indices(landmarks, keys).to_numpy(), landmarks["first"]
    totals = np.cumsum(landmarks["bytes"].to_numpy()[order])

    def id_at(rank: int) -> str:
        return ids[int(order[rank])].as_py()

    starts, rank, ranks = [""], 0, range(len(order))
    while rank < len(order):
        full = int(np.searchsorted(totals, (totals[rank - 1] if rank else 0) + part_bytes)) + 1
        rank = max(full, bisect.bisect_right(ranks, id_at(rank), key=id_at))
        if rank < len(order):
            starts.append(id_at(rank))
    return list(zip(starts, [*starts[1:], None], strict=True))


def read(
    runs: Iterable[Run], start: str, stop: str | None, schema: pa.Schema
) -> tuple[pa.RecordBatch, np.ndarray]:
    """The sorted rows of the clients from `start` up to `stop`, and how many each client has."""
    rows, positions = _rows_between(runs, start, stop, schema)
    keys = _ranks(rows)
    if _rises(positions):  # They lie as in the original runs, end to end.
        return _by_rank(rows, keys), np.bincount(keys)
    order = np.lexsort((positions, keys))
    # `take` leaves other bytes than joining does, which a fingerprint shows. So it is not used
    # for rows that the original runs had in order.
    if _rises(positions[order]):
        rows = pa.concat_batches([reordering.reordered(rows, order)])
    else:
        rows = rows.take(order)
    return rows, np.bincount(keys)


def _rows_between(
    runs: Iterable[Run], start: str, stop: str | None, schema: pa.Schema
) -> tuple[pa.RecordBatch, np.ndarray]:
    """Those clients' rows, run after run, and the position of each row's original run."""
    slices, positions = [], []
    for run in runs:
        for block in blocks.read([(run.path, run.between(start, stop).extents)], run.schema):
            ids = block[schemas.CLIENT]
            end = len(ids) if stop is None else pc.less(ids, stop).true_count
            block = block[pc.less(ids, start).true_count : end]
            position = np.broadcast_to(np.int64(run.position), len(block))
            if _MEMBER.name in run.schema.names:
                position = position + block[_MEMBER.name].to_numpy()
                block = block.drop_columns([_MEMBER.name])
            slices.append(schemas.conform(block, schema))
            positions.append(position)
    if not slices:
        return pa.RecordBatch.from_pylist([], schema), np.zeros(0, np.int64)
    return pa.concat_batches(slices), np.concatenate(positions)


def _in_runs(batches: Iterable[pa.RecordBatch], run_bytes: int) -> Iterator[list[pa.RecordBatch]]:
    """The batches of each run. Whoever takes a list may empty it, to free them."""
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= run_bytes:
            yield held
            held, size = [], 0
    if held:
        yield held


class _Spooler:
    """Writes a share's original runs into a local folder."""

    def __init__(self, folder: str, share: int) -> None:
        self._folder, self._share = folder, share
        self._numbers = itertools.count()
        self._schemas: dict[pa.Schema, pa.Schema] = {}  # Pickling stores one object only once.

    def write(self, batches: list[pa.RecordBatch]) -> Run:
        rows = schemas.concatenate(batches)
        batches.clear()
        rows = _by_rank(rows, _ranks(rows))
        number, schema = next(self._numbers), self._schemas.setdefault(rows.schema, rows.schema)
        path = os.path.join(self._folder, f"run-{self._share:05}-{number:05}.arrow")
        return _write(path, schema, (self._share << 32) + number, blocks.cut(rows))


def _by_schema(runs: Iterable[Run]) -> Iterable[list[Run]]:
    """The runs that can be merged. A cell that was converted twice might come out otherwise."""
    alike = collections.defaultdict(list)
    for run in runs:
        alike[run.schema].append(run)
    return alike.values()


def _merge(runs: list[Run], path: str, part_bytes: int) -> Run:
    """Replaces spooled runs of one schema with one run at `path`."""
    schema, position = runs[0].schema, runs[0].position

    def merged(bounds: tuple[str, str | None]) -> list[pa.RecordBatch]:
        rows, positions = _rows_between(runs, *bounds, schema)
        rows = rows.append_column(_MEMBER, pa.array(positions - position, _MEMBER.type))
        return blocks.cut(reordering.reordered(rows, np.argsort(_ranks(rows), kind="stable")))

    cut = itertools.chain.from_iterable(map(merged, ranges([r.index for r in runs], part_bytes)))
    result = _write(path, schema.append(_MEMBER), position, cut)
    for run in runs:
        os.remove(run.path)
    return result


def _move(run: Run, path: str) -> Run:
    if storage.is_local(path):
        os.replace(run.path, path)
    else:
        storage.copy_file(run.path, path)
        os.remove(run.path)
    return dataclasses.replace(run, path=path)


def _write(path: str, schema: pa.Schema, position: int, cut: Iterable[pa.RecordBatch]) -> Run:
    first_ids, last_ids = [], []

    def noted(block: pa.RecordBatch) -> pa.RecordBatch:
        first_ids.append(block[schemas.CLIENT][0].as_py())
        last_ids.append(block[schemas.CLIENT][-1].as_py())
        return block

    extents = np.array(blocks.write(path, schema, map(noted, cut)), np.int64).reshape(-1, 3)
    return Run(path, schema, position, pa.record_batch([first_ids, last_ids, *extents.T], INDEX))


def _ranks(rows: pa.RecordBatch) -> np.ndarray:
    """For each row, the place of its client among the ids in order."""
    encoded = rows[schemas.CLIENT].dictionary_encode()
    ranks = np.empty(len(encoded.dictionary), np.int64)
    ranks[pc.sort_indices(encoded.dictionary).to_numpy()] = np.arange(len(ranks))
    return ranks[encoded.indices.to_numpy()]


def _by_rank(rows: pa.RecordBatch, ranks: np.ndarray) -> pa.RecordBatch:
    return rows if _rises(ranks) else rows.take(np.argsort(ranks, kind="stable"))


def _rises(numbers: np.ndarray) -> bool:
    return not np.any(numbers[1:] < numbers[:-1])


def _text(scalar: pa.Scalar) -> str:
    return scalar.as_py()
