"""Sorting rows by client through files, in steps that any runner can spread over its workers.

1. `write_runs`, for each task: sort its rows, as much as fits in memory at a time, into runs.
2. `plan_parts`, once: cut the range of ids into parts of about equal size.
3. `write_part`, for each part: merge the blocks of the runs that reach into its range.

Only descriptions of files pass between the steps. Each may be repeated, and writes the same bytes.
"""

from __future__ import annotations

import bisect
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import storage
from tfbackend.data import blocks, manifest, schemas
from tfbackend.graphs.columns import splits_of

# The size of a run and of a part. A worker holds a few times this.
PART_BYTES = 64 << 20

SIZES_SCHEMA = pa.schema({"client": schemas.TEXT, "rows": pa.int64(), "bytes": pa.int64()})


@dataclasses.dataclass(frozen=True)
class Run:
    """A file of sorted rows, with the first id, the last id and the extent of each block."""

    path: str
    schema: pa.Schema
    first_ids: list[str]
    last_ids: list[str]
    extents: list[blocks.Extent]


@dataclasses.dataclass(frozen=True)
class PartPlan:
    """The clients from `start` up to `stop`, and the blocks in which their rows may lie."""

    number: int
    start: str
    stop: str | None
    schema: pa.Schema
    reads: list[tuple[str, pa.Schema, list[blocks.Extent]]]


@dataclasses.dataclass(frozen=True)
class WrittenPart:
    """A finished part: each block's extent and rows, its cells' hash, and its clients' sizes."""

    layout: list[list[int]]
    digest: str
    sizes: pa.RecordBatch


def scratch(folder: str, *names: str) -> str:
    """Returns a path for temporary files, which the finished store does not keep."""
    return storage.join(folder, "scratch", *names)


def write_runs(
    folder: str, task: int, batches: Iterable[pa.RecordBatch], run_bytes: int
) -> list[Run]:
    """Sorts one task's rows, which have a `CLIENT` column."""
    runs: list[Run] = []
    held: list[pa.RecordBatch] = []

    def flush() -> None:
        rows = schemas.concatenate(held)
        held.clear()
        rows, _ = _sorted(rows)
        path = scratch(folder, f"run-{task:05}-{len(runs):05}.arrow")
        cut = blocks.cut(rows)
        extents = blocks.write(path, rows.schema, cut)
        ids = [block[schemas.CLIENT] for block in cut]
        first_ids, last_ids = [i[0].as_py() for i in ids], [i[-1].as_py() for i in ids]
        runs.append(Run(path, rows.schema, first_ids, last_ids, extents))

    size = 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= run_bytes:
            flush()
            size = 0
    if held:
        flush()
    return runs


def plan_parts(runs: Sequence[Run], schema: pa.Schema, part_bytes: int) -> list[PartPlan]:
    """Plans at least one part. The runs are in the order of their rows in the tables."""
    starts, size = [""], 0
    landmarks = sorted(
        pair for run in runs for pair in zip(run.first_ids, run.extents, strict=True)
    )
    for first_id, (_, block_bytes, _) in landmarks:
        if size >= part_bytes and first_id > max(starts[-1], landmarks[0][0]):
            starts.append(first_id)
            size = 0
        size += block_bytes
    plans = []
    for number, (start, stop) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
        reaching = [(run.path, run.schema, _blocks_between(run, start, stop)) for run in runs]
        plans.append(PartPlan(number, start, stop, schema, [read for read in reaching if read[2]]))
    return plans


def write_part(folder: str, plan: PartPlan) -> None:
    """Writes a part, and a summary of it for the indexes."""
    rows, counts = _sorted(_planned_rows(plan))
    bounds = splits_of(counts)
    ids = rows[schemas.CLIENT].take(bounds[:-1])
    rows = rows.drop_columns([schemas.CLIENT])
    cut = blocks.cut(rows, len(counts))
    path = storage.join(folder, manifest.part_name(plan.number))
    extents = blocks.write(path, rows.schema, cut, durable=True)

    sizes = [ids, pa.array(counts), pa.array(np.diff(splits_of(schemas.row_bytes(rows))[bounds]))]
    layout = [[*extent, block.num_rows] for extent, block in zip(extents, cut, strict=True)]
    # A fingerprint hashes blocks of the full size, whatever the size of those that are stored.
    summary = {"layout": layout, "digest": _digest(blocks.cut(rows))}
    schema = SIZES_SCHEMA.with_metadata({"summary": json.dumps(summary)})
    blocks.write(_sizes_path(folder, plan.number), schema, [pa.record_batch(sizes, schema)])


def read_written(folder: str, number: int) -> WrittenPart:
    """Reads the summary that `write_part` saved for a part."""
    # Read rather than mapped, since the file is about to be deleted.
    sizes = pa.ipc.open_file(storage.read_bytes(_sizes_path(folder, number))).get_batch(0)
    summary = json.loads(sizes.schema.metadata[b"summary"])
    return WrittenPart(summary["layout"], summary["digest"], sizes.replace_schema_metadata())


def _sizes_path(folder: str, number: int) -> str:
    return scratch(folder, f"sizes-{number:05}.arrow")


def _blocks_between(run: Run, start: str, stop: str | None) -> list[blocks.Extent]:
    end = len(run.first_ids) if stop is None else bisect.bisect_left(run.first_ids, stop)
    return run.extents[bisect.bisect_left(run.last_ids, start) : end]


def _planned_rows(plan: PartPlan) -> pa.RecordBatch:
    slices = []
    for path, schema, extents in plan.reads:
        for block in blocks.read(path, schema, extents):
            ids = block[schemas.CLIENT]
            start = pc.less(ids, plan.start).true_count
            stop = len(ids) if plan.stop is None else pc.less(ids, plan.stop).true_count
            slices.append(schemas.conform(block.slice(start, stop - start), plan.schema))
    return pa.concat_batches(slices) if slices else pa.RecordBatch.from_pylist([], plan.schema)


def _sorted(rows: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
    """Sorts rows stably by client id. Also returns each client's number of rows."""
    encoded = rows[schemas.CLIENT].dictionary_encode()
    ranks = np.empty(len(encoded.dictionary), np.int64)
    ranks[pc.sort_indices(encoded.dictionary).to_numpy()] = np.arange(len(ranks))
    keys = ranks[encoded.indices.to_numpy()]
    if np.any(keys[1:] < keys[:-1]):
        rows = rows.take(np.argsort(keys, kind="stable"))
    return rows, np.bincount(keys, minlength=len(ranks))


def _digest(cut: list[pa.RecordBatch]) -> str:
    """Hashes the cells but not their line numbers, so that a file's layout does not matter."""
    digest = hashlib.sha256()
    for block in cut:
        columns = sorted(schemas.user_columns(block.schema))
        digest.update(block.select(columns).serialize())
    return digest.hexdigest()
