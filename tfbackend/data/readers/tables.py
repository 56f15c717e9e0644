"""Reads a table in the format that its contents show."""

from __future__ import annotations

import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

import pyarrow as pa

from tfbackend import storage
from tfbackend.data import schemas
from tfbackend.data.readers import (
    arrow_batches,
    delimited,
    feather,
    json_document,
    parquet,
    read_context as limits,
    sheets,
    sqlite,
    streams,
    text,
    tfrecord,
    xlsx,
)
from tfbackend.data.readers.read_context import Chunk, ReadContext

Reader = Callable[[BinaryIO, ReadContext], Iterator[Chunk]]

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password. Save it as plain .xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, or use gzip",
    b"\x04\x22\x4d\x18": "compressed with LZ4. Unpack it, or use gzip",
    b"\x1f\x9d": "compressed with `compress`. Unpack it, or use gzip",
    b"7z\xbc\xaf": "a 7-Zip archive. Unpack it",
    b"FEA1\0": "in the first version of Feather. Save it as version 2, or as Parquet",
}
_DAMAGE = (OSError, EOFError, UnicodeDecodeError, zlib.error, lzma.LZMAError, pa.ArrowException)


def read(context: ReadContext) -> Iterator[Chunk]:
    """Yields a file's rows. A column that one chunk has, the later ones have too."""
    seen: dict[str, None] = {}
    try:
        with streams.opened(context.file.path) as stream:
            reader = _choose_reader(stream.read(1024), context)
            stream.seek(0)
            _note_unused_flags(reader, context)
            for chunk in reader(stream, context):
                columns = dict(zip(chunk.rows.schema.names, chunk.rows.columns, strict=True))
                seen |= dict.fromkeys(columns)
                for name, value in context.file.constants.items():
                    columns.setdefault(
                        name, pa.repeat(pa.scalar(value, schemas.TEXT), len(chunk.rows))
                    )
                columns |= {name: pa.nulls(len(chunk.rows)) for name in seen if name not in columns}
                _check_size(chunk, context)
                yield chunk._replace(
                    rows=pa.record_batch(columns, metadata=chunk.rows.schema.metadata)
                )
    except PermissionError as error:
        # A bucket's reason names the credentials, and ends in the path.
        reason = f"{error.strerror}: {error.filename or context.file.path}"
        raise context.error(f"the right to read it is refused. {reason}") from None
    except FileNotFoundError:
        raise context.error(
            "it was listed, but is not there to read. Check that nothing moves it, and that the "
            "workers see the same files."
        ) from None
    except _DAMAGE as error:
        if streams.is_storage_failure(error):
            raise
        problem = f"it cannot be read ({error}). Check that the file is whole."
        raise context.error(problem) from None
    if not seen:
        context.note("it has no rows.")


def _choose_reader(head: bytes, context: ReadContext) -> Reader:
    name = storage.basename(context.file.path).lower()
    if tfrecord.starts_record(head) or tfrecord.is_deflated(head) or ".tfrecord" in name:
        return tfrecord.read
    if head.startswith(sqlite.MAGIC):
        return sqlite.read
    if name.endswith(".parquet") or (head.startswith(parquet.MAGIC) and b"\0" in head):
        return parquet.read
    if head.startswith(feather.MAGICS):
        return feather.read
    if head.startswith(sheets.MAGIC):
        return xlsx.read
    for magic, description in _UNREADABLE.items():
        if head.startswith(magic):
            raise context.error(f"it is {description}.")
    if re.search(r"\.(jsonl?|ndjson)(\.\w{2,4})?$", name) and not name.endswith((".csv", ".tsv")):
        return json_document.read
    start = head.decode(text.detect_encoding(head), "replace")
    return json_document.read if re.match(r'[\s\ufeff[]*\{\s*"', start) else delimited.read


def _note_unused_flags(reader: Reader, context: ReadContext) -> None:
    """It is no error, since the same options serve all of a run's files."""
    if context.options.column_names and reader not in (delimited.read, xlsx.read):
        context.note("it names its own columns, so --column_names is not used for it.")
    if context.options.sheet is not None and reader is not xlsx.read:
        context.note("it is no workbook, so --sheet is not used for it.")


def _check_size(chunk: Chunk, context: ReadContext) -> None:
    if arrow_batches.size_of(chunk.rows) > limits.MAX_ROW_BYTES:
        sizes = schemas.row_bytes(chunk.rows)
        if sizes.max() > limits.MAX_ROW_BYTES:
            raise context.too_large(chunk.numbers[sizes.argmax()], chunk.source.unit)
