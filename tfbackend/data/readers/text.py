"""Decodes a text file into blocks of whole lines."""

from __future__ import annotations

import codecs
import io
import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

import chardet

from tfbackend.data.readers import read_context as limits
from tfbackend.data.readers.read_context import ReadContext

_UNICODE = ["utf-8-sig", "utf-8", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "le", "be"))]
# The only code page on offer. Given Windows-1251 too, chardet takes "Zoë, café" for Cyrillic.
_WESTERN = "Windows-1252"


def detect_encoding(head: bytes) -> str:
    """Returns the encoding of a file that starts with these bytes."""
    # A table is mostly ASCII, which would drown the evidence. In UTF-16 and UTF-32 it has NULs.
    sample = head if b"\0" in head else b" ".join(_non_ascii_runs(head))
    return chardet.detect(sample, include_encodings=[*_UNICODE, _WESTERN])["encoding"] or "utf-8"


def count_lines(text: str) -> int:
    """Counts the line ends of any kind in the text."""
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends


def blocks(stream: BinaryIO, context: ReadContext) -> Iterator[tuple[int, str]]:
    """Yields each block's first line number and its text, which ends with a line end."""
    newlines = io.IncrementalNewlineDecoder(None, translate=not context.options.verbatim)
    line, unfinished = 1, ""
    try:
        for text in _decoded(stream, context):
            text = newlines.decode(text)
            end = max(text.rfind("\n"), text.rfind("\r")) + 1
            if end:
                block, unfinished = unfinished + text[:end], text[end:]
                yield line, block.removeprefix("\ufeff")
                line += count_lines(block)
            else:
                unfinished += text
            if len(unfinished) > limits.MAX_ROW_BYTES:
                raise context.too_large(line)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding.replace("charmap", "latin-1"))
        raise context.error(
            f"the byte 0x{error.object[error.start]:02x} is not valid in the encoding that the "
            "file seems to have. Name its encoding with --encoding, or save it as UTF-8.",
            line + count_lines(before),
        ) from None
    last = (unfinished + newlines.decode("", final=True)).removeprefix("\ufeff")
    if last:
        yield line, last if last.endswith(("\n", "\r")) else last + "\n"


def _decoded(stream: BinaryIO, context: ReadContext) -> Iterator[str]:
    """Decodes a chunk at a time. Where chunks end is part of a store's fingerprint."""
    chunks = iter(lambda: stream.read(limits.CHUNK_BYTES), b"")
    head, encoding = next(chunks, b""), context.options.encoding
    if encoding is None:
        while head and head.isascii() and b"\0" not in head:  # It says nothing of the encoding.
            yield head.decode()
            head = next(chunks, b"")
        if b"\0" not in head and not head.startswith(codecs.BOM_UTF8):
            head += stream.read(4)  # So that its last character is whole.
        encoding = detect_encoding(head)
        if encoding == _WESTERN:
            _refuse_other_scripts(head, context)
            context.note(f"read as {_WESTERN}, since it is not UTF-8 (--encoding names another).")
    yield from codecs.iterdecode(itertools.chain([head], chunks), encoding)


def _refuse_other_scripts(head: bytes, context: ReadContext) -> None:
    """Western text has lone accents. Whole words of them are another script, misread."""
    lengths = list(map(len, _non_ascii_runs(head)))
    if 2 * sum(length for length in lengths if length > 2) >= sum(lengths):
        raise context.error(
            "it is not UTF-8, and does not look like Western European text. Name its encoding "
            "with --encoding, such as cp1251 or shift_jis, or save it as UTF-8."
        )


def _non_ascii_runs(head: bytes) -> Iterator[bytes]:
    return (run[0] for run in itertools.islice(re.finditer(rb"[\x80-\xff]+", head), 10_000))
