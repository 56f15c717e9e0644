"""A text file's bytes as blocks of whole lines."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from tfbackend.data.readers import read_context as limits
from tfbackend.data.readers.read_context import ReadContext

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a file's first bytes give away."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if len(head) >= 4 and head[:4].count(0) == 2 and head[0:1] + head[2:3] == b"\0\0":
        return "utf-16-be"
    if len(head) >= 4 and head[:4].count(0) == 2 and head[1:2] + head[3:4] == b"\0\0":
        return "utf-16-le"
    return None


def count_lines(text: str) -> int:
    """How many line ends of any kind the text has."""
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends


def blocks(stream: BinaryIO, context: ReadContext) -> Iterator[tuple[int, str]]:
    """Each block's first line number, and its text, which ends with a line end."""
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
    data = stream.read(limits.CHUNK_BYTES)
    encoding = context.options.encoding or marked_encoding(data)
    while data and encoding is None and data.isascii():  # It reads the same in all that remain.
        yield data.decode("ascii")
        data = stream.read(limits.CHUNK_BYTES)
    if data and encoding is None:
        data += stream.read(4)  # So that its last character is whole.
        encoding = "cp1252" if _is_windows_1252(data) else "utf-8"
        if encoding == "cp1252":
            context.note("read as Windows-1252, since it is not UTF-8 (--encoding names another).")
    decoder = codecs.getincrementaldecoder(encoding or "ascii")()
    while data:
        yield decoder.decode(data)
        data = stream.read(limits.CHUNK_BYTES)
    yield decoder.decode(b"", final=True)


def _is_windows_1252(data: bytes) -> bool:
    """Whether text is not UTF-8, even damaged, and has lone accents rather than another script."""
    as_utf8 = data.decode("utf-8", "ignore")
    valid = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    invalid = len(data) - len(as_utf8.encode())
    if 4 * valid >= invalid:
        return False
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data)]
    return 2 * sum(length for length in runs if length > 2) < sum(runs)
