"""Decodes a text file into blocks of whole lines."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

import chardet

from tfbackend.data.readers import read_context as limits
from tfbackend.data.readers.read_context import ReadContext

_UNICODE = ["utf-8-sig", "utf-8", *(f"utf-{n}{end}" for n in (16, 32) for end in ("", "le", "be"))]
# CP932 is Windows' Shift-JIS. With Windows-1250 too, chardet would misread "Nuñez".
_CODE_PAGES = ["Windows-1252", "Windows-1251", "CP932"]


def detect_encoding(head: bytes) -> str:
    """Returns the encoding of a file that starts with these bytes."""
    # A full head's last three bytes may be part of a character, which is evidence of nothing.
    first_non_ascii = head[: limits.CHUNK_BYTES - 3].decode("ascii", "replace").find("\ufffd")
    # Stop soon after it, so that a damaged byte later on is an error and no sign of a code page.
    end = first_non_ascii + 4096
    # chardet may pick any code page on offer: one for ASCII, or Cyrillic for "Zoë" and "café".
    has_word = re.search(rb"[\x80-\xff]{3}", head[first_non_ascii:end])
    code_pages = [] if first_non_ascii < 0 else _CODE_PAGES if has_word else _CODE_PAGES[:1]
    found = chardet.detect(
        head, max_bytes=end, include_encodings=_UNICODE + code_pages, no_match_encoding="utf-8"
    )
    return found["encoding"] or "utf-8"  # Text with many control characters gets no answer.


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
    head, given = stream.read(limits.CHUNK_BYTES), context.options.encoding
    encoding = given or detect_encoding(head)
    if not given and encoding in _CODE_PAGES:
        context.note(f"read as {encoding}, since it is not UTF-8 (--encoding names another).")
    extra = 4 if not given and encoding in ("utf-8", *_CODE_PAGES) else 0
    return codecs.iterdecode(_chunks(head, stream, extra), encoding)


def _chunks(data: bytes, stream: BinaryIO, extra: int) -> Iterator[bytes]:
    # The first chunk that is not ASCII has `extra` bytes more. Keep it so: where chunks end decides
    # a store's fingerprint, which must be the same for a stored run to resume.
    while data:
        if extra and not data.isascii():
            data, extra = data + stream.read(extra), 0
        yield data
        data = stream.read(limits.CHUNK_BYTES)
