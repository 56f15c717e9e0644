"""Reads JSON Lines, which has an object on each line.

Arrow's reader is not used: it turns text that looks like a date into a timestamp, refuses a key
whose values differ in type, and cannot say on which line a value stands.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tfbackend.data import names
from tfbackend.data.manifest import Source
from tfbackend.data.readers import json_records, text
from tfbackend.data.readers.read_context import Chunk, ReadContext


def read(stream: BinaryIO, context: ReadContext) -> Iterator[Chunk]:
    """Yields the objects as rows. A nested object gives columns such as `a.b`."""
    source = Source(context.file.name, "line")
    decoder = json_records.decoder()
    for first_line, block in text.blocks(stream, context):
        lines = block.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        numbered = {n: line for n, line in enumerate(lines, first_line) if line.strip()}
        records = [_record(decoder, line, number, context) for number, line in numbered.items()]
        if records:
            rows = json_records.batch(records, list(numbered), source.unit, context)
            yield Chunk(rows, np.array(list(numbered)), source, typed_by_hand=True)


def _record(
    decoder: json.JSONDecoder, line: str, number: int, context: ReadContext
) -> dict[str, Any]:
    try:
        record = decoder.decode(line.lstrip("\ufeff"))
    except json.JSONDecodeError as error:
        fault = f"{error.msg.removesuffix(' at')} at character {error.colno}"
    except (ValueError, RecursionError) as error:
        fault = str(error)
    else:
        if isinstance(record, dict):
            return record
        fault = "it is another kind of value"
    advice = (
        "Write one whole object on each line, with no commas or comments between them, or make the "
        "whole file one JSON array."
    )
    raise context.error(f"{names.quoted(line)} is not a JSON object ({fault}). {advice}", number)
