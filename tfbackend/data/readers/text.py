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
    if _is_plain_ascii(head):  # Most files are, and they need not wait for chardet's models.
        return "utf-8"
    found = chardet.detect(head, max_bytes=len(head), include_encodings=[*_UNICODE, _WESTERN])
    encoding = found["encoding"] or _WESTERN
    # NULs that pad cells look like UTF-16 with no mark, in which the header would have them too.
    is_padded = encoding.endswith(("-le", "-be")) and b"\0" not in head[:8]
    if encoding != _WESTERN and not is_padded:
        return encoding
    # Nearly any bytes decode as Windows-1252. As UTF-8, the wrong ones are refused with their line.
    return _WESTERN if _has_lone_accents(head) else "utf-8"


def count_lines(text: str) -> int:
    """Counts the line ends of any kind in the text."""
    ends = text.count("\n")
    return ends + text.count("\r") - text.count("\r\n") if "\r" in text else ends


def blocks(stream: BinaryIO, context: ReadContext) -> Iterator[tuple[int, str]]:
    """Yields each block's first line number and its text, which ends with a line end."""
    newlines = io.IncrementalNewlineDecoder(None, translate=not context.options.verbatim)
    line, unfinished = 1, ""
    try:
        for text in decoded(stream, context):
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
        raise undecodable(error, line, context) from None
    last = (unfinished + newlines.decode("", final=True)).removeprefix("\ufeff")
    if last:
        yield line, last if last.endswith(("\n", "\r")) else last + "\n"


def undecodable(error: UnicodeDecodeError, line: int, context: ReadContext) -> Exception:
    """The error for a byte that `decoded` could not read, in a chunk that starts on that line."""
    before = error.object[: error.start].decode(error.encoding.replace("charmap", "latin-1"))
    return context.error(
        f"the byte 0x{error.object[error.start]:02x} is not valid in the encoding that the "
        "file seems to have. Name its encoding with --encoding, or save it as UTF-8.",
        line + count_lines(before),
    )


def decoded(stream: BinaryIO, context: ReadContext) -> Iterator[str]:
    """Decodes a chunk at a time. Where chunks end is part of a store's fingerprint."""
    chunks = iter(lambda: stream.read(context.chunk_bytes), b"")
    head, encoding = next(chunks, b""), context.options.encoding
    if encoding is None:
        while head and _is_plain_ascii(head):  # ASCII fits UTF-8 and code pages.
            yield head.decode()
            head = next(chunks, b"")
        if b"\0" not in head and not head.startswith(codecs.BOM_UTF8):
            head += stream.read(4)  # So that its last character is whole.
        encoding = detect_encoding(head)
        if encoding == _WESTERN:
            context.note(f"read as {_WESTERN}, since it is not UTF-8 (--encoding names another).")
    yield from codecs.iterdecode(itertools.chain([head], chunks), encoding)


def _is_plain_ascii(head: bytes) -> bool:
    """Whether the bytes are ASCII with no NUL, which UTF-16 and UTF-32 would have."""
    return head.isascii() and b"\0" not in head


def _has_lone_accents(head: bytes) -> bool:
    """Whether the bytes beyond ASCII are neither damaged UTF-8 nor words of another script."""
    as_utf8 = head.decode("utf-8", "ignore")
    valid = len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    if 4 * valid >= len(head) - len(as_utf8.encode()):
        return False
    runs = list(map(len, re.findall(rb"[\x80-\xff]+", head)))
    return 2 * sum(length for length in runs if length > 2) < sum(runs)
