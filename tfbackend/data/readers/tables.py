"""Finds the files that a user names, and reads each in the format that its contents show."""

from __future__ import annotations

import bz2
import contextlib
import glob
import gzip
import lzma
import os
import re
import urllib.parse
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, BinaryIO

import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.data import file_clients, manifest, names, schemas
from tfbackend.data.readers import (
    delimited,
    feather,
    json_document,
    own_folders,
    parquet,
    read_context as limits,
    sheets,
    sqlite,
    text,
    tfrecord,
    xlsx,
)
from tfbackend.data.readers.read_context import Chunk, ReadContext, TableFile

Reader = Callable[[BinaryIO, ReadContext], Iterator[Chunk]]

_TABLE_NAME = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|tfrecords?|sqlite3?)\b", re.IGNORECASE)
# A folder may hold one of these beside the CSV file that was saved from it.
_ORIGINAL_NAME = re.compile(r"\.(xls[xm]?|ods|feather|arrows?|ipc)\b", re.IGNORECASE)
# Beside other tables, this is more often their description than one of them.
_JSON_NAME = re.compile(r"\.json\b", re.IGNORECASE)
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    # The digit is the level. A block follows it, or the end of an empty file.
    **{b"BZh%d%s" % (n, mark): bz2.open for n in range(1, 10) for mark in (b"1AY", b"\x17rE")},
    b"\xfd7zXZ\0": lzma.open,
    b"]\0\0": lzma.open,
}
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook, or one with a password. Save it as plain .xlsx or CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it, or use gzip",
    b"\x04\x22\x4d\x18": "compressed with LZ4. Unpack it, or use gzip",
    b"\x1f\x9d": "compressed with `compress`. Unpack it, or use gzip",
    b"7z\xbc\xaf": "a 7-Zip archive. Unpack it",
    b"FEA1\0": "in the first version of Feather. Save it as version 2, or as Parquet",
}
_DAMAGE = (OSError, EOFError, UnicodeDecodeError, zlib.error, lzma.LZMAError, pa.ArrowException)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find(patterns: Sequence[storage.Path], notes: list[str]) -> list[TableFile]:
    """Lists the files that paths, globs and folders name, once each and in the order given."""
    files: dict[str, tuple[str, int, dict[str, str | None]]] = {}
    for pattern in map(str, patterns):
        for name, size, constants in _expand(pattern, notes):
            folder, base = os.path.split(storage.absolute(name))
            files.setdefault(storage.join(storage.resolved(folder), base), (name, size, constants))
    # Links to a file that is not listed all count: a cache may keep equal tables as one file.
    kept = [files[at] for at in files if (real := storage.resolved(at)) == at or real not in files]
    return [TableFile(i, storage.absolute(file[0]), *file) for i, file in enumerate(kept)]


def is_named_as_table(path: storage.Path) -> bool:
    """Whether a file has the extension of a table, perhaps with more after it."""
    name = storage.basename(path)
    return any(pattern.search(name) for pattern in (_TABLE_NAME, _ORIGINAL_NAME, _JSON_NAME))


def read(context: ReadContext) -> Iterator[Chunk]:
    """Yields a file's rows. A column that one chunk has, the later ones have too."""
    seen: dict[str, None] = {}
    try:
        with _opened(context.file.path) as stream:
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
    except _DAMAGE as error:
        problem = f"it cannot be read ({error}). Check that the file is whole and readable."
        raise context.error(problem) from None
    if not seen:
        context.note("it has no rows.")


def _expand(pattern: str, notes: list[str]) -> Iterator[tuple[str, int, dict[str, str | None]]]:
    if storage.is_file(pattern):
        yield pattern, storage.size(pattern), {}
    elif storage.is_folder(pattern):
        for name, size in _tables_in(pattern, notes).items():
            yield storage.join(pattern, name), size, _constants(name)
    else:
        for path in sorted(_tables_matching(pattern, notes), key=names.natural_order):
            yield path, storage.size(path), {}


def _tables_matching(pattern: str, notes: list[str]) -> list[str]:
    matched = storage.match(pattern)
    if not matched and storage.is_local(pattern):  # Brackets may be part of a folder's name.
        matched = storage.match(pattern.replace("[", glob.escape("[")))
    if not matched:
        raise errors.InputError(f"There is no file or folder {pattern}. Check the path.")
    root = os.path.dirname(re.split(r"[*?[]", pattern)[0])
    paths = {path[len(root) :].lstrip(os.sep + "/").replace(os.sep, "/"): path for path in matched}
    # What marks a folder as ours need not match the glob itself.
    tops = {name.partition("/")[0] for name in paths if "/" in name}
    files = [
        f"{top}/{name}" for top in tops for name in storage.file_sizes(storage.join(root, top))
    ]
    ours = own_folders.among(root, files)
    return [paths[name] for name in _outside(ours, paths, pattern, notes)]


def _outside(ours: list[str], files: Collection[str], where: str, notes: list[str]) -> list[str]:
    """The files that lie in none of our own folders."""
    prefixes = tuple(f"{folder}/" for folder in ours)
    kept = [name for name in files if not name.startswith(prefixes)]
    if len(kept) < len(files):
        notes.append(f"{where}: skipped {names.listed(ours)}, which tfbackend wrote.")
        if not kept:
            raise errors.InputError(
                f"{notes[-1]} That leaves no table. To read such a file as one, give its full name."
            )
    return kept


def _tables_in(folder: str, notes: list[str]) -> dict[str, int]:
    """Lists the files with a table's extension, or all if none has one. It skips hidden files."""
    if manifest.is_store(folder):
        raise errors.InputError(f"{folder} is a client store already. Give it alone as --data.")
    sizes = storage.file_sizes(folder)
    visible = [
        name
        for name in sorted(sizes, key=names.natural_order)
        if not any(part.startswith((".", "_", "~$")) for part in name.split("/"))
    ]
    visible = _outside(own_folders.among(folder, visible), visible, folder, notes)
    tables = _named_as_tables(visible) or visible
    if not tables:
        raise errors.InputError(f"The folder {folder} has no files. Check the path.")
    others = sorted(set(visible) - set(tables))
    if unnamed := [name for name in others if not is_named_as_table(name)]:
        notes.append(f"{folder}: skipped {names.listed(unnamed)}, which are not named as tables.")
    if doubtful := list(filter(is_named_as_table, others)):
        notes.append(
            f"{folder}: skipped {names.listed(doubtful)}, which may copy or describe the other "
            "tables. To read them too, give their names or a glob."
        )
    return {name: sizes[name] for name in tables}


def _named_as_tables(files: list[str]) -> list[str]:
    def named(pattern: re.Pattern[str]) -> set[str]:
        return {name for name in files if pattern.search(storage.basename(name))}

    plain = named(_TABLE_NAME)
    stems = set(map(file_clients.stem, plain))
    originals = {name for name in named(_ORIGINAL_NAME) if file_clients.stem(name) not in stems}
    chosen = plain | originals or named(_JSON_NAME)
    return [name for name in files if name in chosen]


def _constants(name: str) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in name.split("/")[:-1])
    return {
        key.strip(): None if value in ("", _HIVE_NULL) else urllib.parse.unquote(value)
        for key, equals, value in pairs
        if equals
    }


@contextlib.contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    """Opens a file, decompressing it if need be. Arrow's streams cannot seek, as readers must."""
    with contextlib.ExitStack() as stack:
        stream = stack.enter_context(storage.open_read(path))
        head = stream.read(12)
        stream.seek(0)
        for magic, decompressed in _COMPRESSIONS.items():
            if head.startswith(magic) and not tfrecord.starts_record(head):
                stream = stack.enter_context(decompressed(stream))
        yield stream


def _choose_reader(head: bytes, context: ReadContext) -> Reader:
    name = storage.basename(context.file.path).lower()
    if tfrecord.starts_record(head) or ".tfrecord" in name:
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
    if chunk.rows.nbytes > limits.MAX_ROW_BYTES:
        sizes = schemas.row_bytes(chunk.rows)
        if sizes.max() > limits.MAX_ROW_BYTES:
            raise context.too_large(chunk.numbers[sizes.argmax()], chunk.source.unit)
