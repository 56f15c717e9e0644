"""Reads the INT96 timestamps of Spark, Hive and Impala, which may lie in any year.

Arrow reads them as 64 bits of nanoseconds, and wraps those outside 1677 to 2262 around without a
word. A coarser unit would drop digits, so they are read twice: once more as seconds.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tfbackend.data import nested, schemas
from tfbackend.data.readers import arrow_batches

_BILLION = 10**9
_NANOSECOND_RANGE = 2**63 // _BILLION  # In seconds, to either side of 1970.


def unwrapped(
    pieces: Iterable[pa.RecordBatch], source: pa.NativeFile, file: pq.ParquetFile, groups: list[int]
) -> Iterator[pa.RecordBatch]:
    """The pieces of those row groups, with text for each column in which a timestamp wrapped.

    The text is what a cast of the others gives, so the two kinds of piece can be joined.
    """
    if all(column.physical_type != "INT96" for column in file.schema):
        yield from pieces
        return
    coarse = pq.ParquetFile(
        source, metadata=file.metadata, buffer_size=1 << 20, coerce_int96_timestamp_unit="s"
    )
    pairs = zip(file.schema_arrow, coarse.schema_arrow, strict=True)
    timed = [field.name for field, other in pairs if field.type != other.type]
    batches = itertools.chain.from_iterable(
        coarse.iter_batches(arrow_batches.PIECE_ROWS, [group], timed, use_threads=False)
        for group in groups
    )
    by_arrow = (file.metadata.created_by or "").startswith("parquet-cpp")
    held = pa.Table.from_batches([next(batches)])
    for piece in pieces:
        while len(held) < len(piece):
            held = pa.concat_tables([held, pa.Table.from_batches([next(batches)])])
        for index, name in enumerate(piece.schema.names):
            if timed.count(name) == piece.schema.names.count(name) == 1:  # A twin is refused later.
                in_seconds = held[name][: len(piece)].combine_chunks()
                text = _mended(piece[name], in_seconds, by_arrow)
                piece = piece if text is None else piece.set_column(index, name, text)
        held = held.slice(len(piece))
        yield piece


def _mended(fine: pa.Array, coarse: pa.Array, by_arrow: bool) -> pa.Array | None:
    """A column from its two readings, or `None` if the fine one is right."""
    fine, coarse = (a.storage if isinstance(a, pa.ExtensionArray) else a for a in (fine, coarse))
    if fine.type == coarse.type:
        return None
    if pa.types.is_timestamp(fine.type):
        return _as_text(fine, coarse, by_arrow)
    pairs = list(zip(nested.children(fine), nested.children(coarse), strict=True))
    mended = [_mended(*pair, by_arrow) for pair in pairs]
    if all(child is None for child in mended):
        return None
    kept = [old if new is None else new for (old, _), new in zip(pairs, mended, strict=True)]
    return nested.with_children(fine, kept)


def _as_text(fine: pa.Array, coarse: pa.Array, by_arrow: bool) -> pa.Array | None:
    wrapped, seconds = (a.cast(pa.int64()).fill_null(0).to_numpy() for a in (fine, coarse))
    fraction = wrapped - seconds * _BILLION  # Exact, since the product wraps in the same way.
    if by_arrow:
        # Before 1970, older releases write a negative time of day, which as seconds reads 2**64 ns
        # too late. That shows, since Arrow's own times so far out are whole microseconds.
        is_late = (np.abs(seconds) > _NANOSECOND_RANGE) & (fraction % 1000 != 0)
        carried, fraction = np.divmod(fraction - is_late * (2**64 % _BILLION), _BILLION)
        seconds = seconds + carried - is_late * (2**64 // _BILLION)
    if np.array_equal(wrapped // _BILLION, seconds):
        return None
    empty = fine.is_null().to_numpy(False)
    whole = pa.array(seconds, pa.timestamp("s"), mask=empty).cast(schemas.TEXT)
    digits = pc.utf8_lpad(pa.array(fraction).cast(schemas.TEXT), 9, "0")
    return pc.binary_join_element_wise(whole, digits, pa.scalar(".", schemas.TEXT))
