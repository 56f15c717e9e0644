"""A store's parts: planning them, and writing them from the runs."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import storage
from tfbackend.data import blocks, fetching, manifest, schemas, sorting
from tfbackend.data.sorting import runs
from tfbackend.graphs.columns import splits_of

SIZES_SCHEMA = pa.schema({"client": schemas.TEXT, "rows": pa.int64(), "bytes": pa.int64()})


@dataclasses.dataclass(frozen=True)
class Share:
    """Consecutive parts that one worker writes.

    Attributes:
      parts: Each one's number, its first id, and the id at which it stops.
      pieces: Of each run, the blocks in which their rows may lie.
    """

    schema: pa.Schema
    parts: Sequence[tuple[int, str, str | None]]
    pieces: list[runs.Run]


@dataclasses.dataclass(frozen=True)
class WrittenPart:
    """A finished part: each block's extent and rows, its cells' hash, and its clients' sizes."""

    layout: np.ndarray
    digest: str
    sizes: pa.RecordBatch


def plan(
    folder: str, written: Sequence[runs.Written], schema: pa.Schema, part_bytes: int
) -> tuple[int, Iterator[Share]]:
    """The number of parts, which is at least one, and their shares."""
    originals, stored = zip(*fetching.each(runs.Written.load, written, folder), strict=True)
    parts = [(number, *ids) for number, ids in enumerate(runs.ranges(originals, part_bytes))]

    def share_of(parts: Sequence[tuple[int, str, str | None]]) -> Share:
        reaching = (run.between(parts[0][1], parts[-1][2]) for run in itertools.chain(*stored))
        # A copy, since a slice would be pickled with all of its run's index.
        pieces = [
            dataclasses.replace(run, index=pa.concat_batches([run.index]))
            for run in reaching
            if len(run.index)
        ]
        return Share(schema, parts, pieces)

    return len(parts), map(share_of, sorting.shares(parts, folder))


def write(folder: str, share: Share) -> None:
    """Writes some parts, and a summary of each for the indexes."""
    with sorting.spool(folder) as spool:
        pieces = share.pieces if storage.is_local(folder) else _downloaded(share.pieces, spool)
        for number, start, stop in share.parts:
            _write_part(folder, number, *runs.read(pieces, start, stop, share.schema))


def read_written(folder: str, number: int) -> WrittenPart:
    """Reads the summary that `write` saved for a part."""
    # Read rather than mapped, since the file is about to be deleted.
    sizes = pa.ipc.open_file(storage.read_bytes(_sizes_path(folder, number))).get_batch(0)
    summary = json.loads(sizes.schema.metadata[b"summary"])
    layout = np.array(summary["layout"], np.int64).reshape(-1, 4)
    return WrittenPart(layout, summary["digest"], sizes.replace_schema_metadata())


def _downloaded(pieces: Sequence[runs.Run], spool: str) -> list[runs.Run]:
    """Copies the pieces, end to end, into one local file."""
    path, copies, size = os.path.join(spool, "pieces"), [], 0
    with open(path, "wb") as file:
        file.writelines(blocks.fetch([(run.path, run.extents) for run in pieces]))
    for run in pieces:
        bounds = size + splits_of(run.index["bytes"].to_numpy())
        column = runs.INDEX.get_field_index("offset")
        index = run.index.set_column(column, "offset", pa.array(bounds[:-1]))
        copies.append(dataclasses.replace(run, path=path, index=index))
        size = bounds[-1]
    return copies


def _write_part(folder: str, number: int, rows: pa.RecordBatch, counts: np.ndarray) -> None:
    bounds = splits_of(counts)
    ids = rows[schemas.CLIENT].take(bounds[:-1])
    rows = rows.drop_columns([schemas.CLIENT])
    byte_bounds = splits_of(schemas.row_bytes(rows))[bounds]
    path = storage.join(folder, manifest.part_name(number))
    cuts = blocks.cuts_between_clients(rows, bounds, byte_bounds, storage.is_local(path))
    cut = (rows.slice(start, stop - start) for start, stop in itertools.pairwise(cuts))
    extents = blocks.write(path, rows.schema, cut, durable=True)

    sizes = [ids, pa.array(counts), pa.array(np.diff(byte_bounds))]
    lengths = np.diff(cuts).tolist()
    layout = [[*extent, length] for extent, length in zip(extents, lengths, strict=True)]
    # A fingerprint hashes blocks of the full size, whatever the size of those that are stored.
    summary = {"layout": layout, "digest": _digest(blocks.cut(rows))}
    schema = SIZES_SCHEMA.with_metadata({"summary": json.dumps(summary)})
    blocks.write(_sizes_path(folder, number), schema, [pa.record_batch(sizes, schema)])


def _sizes_path(folder: str, number: int) -> str:
    return sorting.scratch(folder, f"sizes-{number:05}.arrow")


def _digest(cut: list[pa.RecordBatch]) -> str:
    """Hashes the cells but not their line numbers, so that a file's layout does not matter."""
    digest = hashlib.sha256()
    for block in cut:
        columns = sorted(schemas.user_columns(block.schema))
        digest.update(block.select(columns).serialize())
    return digest.hexdigest()
