"""Released values as the rows of a CSV file."""

import csv
import enum
import io
import operator
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfbackend import storage
from tfbackend.errors import InputError
from tfbackend.program import waiting
from tfbackend.program.named_leaves import named_leaves
from tfbackend.program.references import materialize_value
from tfbackend.program.release import ReleaseManager

_Row = dict[str, Any]
_FORMULA_STARTS = ("=", "+", "-", "@")
_LARGEST_CELL = 2**31 - 1


class CSVKeyFieldnameNotFoundError(InputError):
    """An existing CSV file has no column for the keys."""


class CSVSaveMode(enum.Enum):
    """How a row reaches the file: added to its end where that is possible, or by a rewrite."""

    APPEND = "append"
    WRITE = "write"


class CSVFileReleaseManager(ReleaseManager[Any, int]):
    """Writes a row for each release and a column for each leaf, named like `train/loss`.

    An existing file is continued. Releasing a key drops the rows of that key and later ones, so
    a resumed run logs no round twice. Text that a spreadsheet would run as a formula gets an
    apostrophe in front.

    Args:
      file_path: The file. Its folders are made.
      save_mode: `WRITE` replaces the whole file each time, so a crash never leaves half a row.
        A path that is not local is always written that way.
      key_fieldname: The name of the column of keys.
    """

    def __init__(
        self,
        file_path: storage.Path,
        save_mode: CSVSaveMode = CSVSaveMode.APPEND,
        key_fieldname: str = "key",
    ) -> None:
        self._path = os.fsdecode(file_path)
        if not self._path or not key_fieldname:
            raise ValueError("file_path and key_fieldname must not be empty.")
        if not isinstance(save_mode, CSVSaveMode):
            raise TypeError(f"save_mode must be CSVSaveMode.APPEND or .WRITE; got {save_mode!r}.")
        self._can_append = save_mode is CSVSaveMode.APPEND and storage.is_local(self._path)
        self._key_column = _as_text(key_fieldname)
        self._columns = [self._key_column]
        self._last_key: int | None = None
        self._turns = waiting.Turns()
        # Writing the file anew also ends a last line that a crash or an editor left open.
        self._rewrite(self._read())

    async def release(self, value: Any, key: int) -> None:
        key = operator.index(key)
        async with self._turns.next():
            self._add_row(await materialize_value(value), key)

    def _add_row(self, value: Any, key: int) -> None:
        row: _Row = {self._key_column: key}
        for path, leaf in named_leaves(value):
            column = _as_text("/".join(path))
            if column in row:
                raise ValueError(
                    f"Two values would share the column {column!r} of {self._path}. Rename one, "
                    "or choose another key_fieldname."
                )
            row[column] = _cell(leaf)
        is_next = self._last_key is None or key > self._last_key
        if self._can_append and is_next and set(row) <= set(self._columns):
            with open(self._path, "a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns).writerow(row)
            self._last_key = key
        else:
            self._rewrite([old for old in self._read() if old[self._key_column] < key] + [row])

    def _read(self) -> list[_Row]:
        """Returns the file's rows, with integer keys, and takes over its columns."""
        if not storage.exists(self._path):
            return []
        usual_limit = csv.field_size_limit(_LARGEST_CELL)  # A cell can hold a whole tensor.
        try:
            text = storage.read_bytes(self._path).decode("utf-8-sig")
            reader = csv.DictReader(io.StringIO(text, newline=""))
            columns, rows = list(reader.fieldnames or self._columns), list(reader)
        except UnicodeDecodeError as error:
            raise self._foreign("it is not UTF-8 text") from error
        finally:
            csv.field_size_limit(usual_limit)
        if self._key_column not in columns:
            raise CSVKeyFieldnameNotFoundError(
                f"{self._path} has no column {self._key_column!r}, only {columns}. Pass the "
                "key_fieldname that it was written with, or choose another file."
            )
        if len(set(columns)) < len(columns) or any(None in row for row in rows):
            raise self._foreign("some cells have no column of their own")
        self._columns = columns
        try:
            return [{**row, self._key_column: int(row[self._key_column])} for row in rows]
        except (TypeError, ValueError) as error:
            raise self._foreign(f"a cell under {self._key_column!r} is no integer") from error

    def _foreign(self, problem: str) -> InputError:
        return InputError(f"{self._path} cannot be continued: {problem}. Choose another file.")

    def _rewrite(self, rows: list[_Row]) -> None:
        columns = list(dict.fromkeys([*self._columns, *(name for row in rows for name in row)]))
        text = io.StringIO(newline="")
        writer = csv.DictWriter(text, columns)
        writer.writeheader()
        writer.writerows(rows)
        storage.write_bytes(self._path, text.getvalue().encode())
        self._columns = columns
        self._last_key = max((row[self._key_column] for row in rows), default=None)


def _cell(leaf: Any) -> Any:
    plain = _plain(leaf)
    if plain is None or isinstance(plain, int | float | list):
        return plain
    return _as_text(str(plain))


def _plain(value: Any) -> Any:
    """A leaf as Python's numbers, text and lists."""
    if hasattr(value, "numpy"):  # A TensorFlow tensor.
        value = value.numpy()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, dict):  # An element of a dataset.
        return {name: _plain(element) for name, element in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(element) for element in value]
    return value


def _as_text(text: str) -> str:
    """Keeps a spreadsheet from running text as a formula."""
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if is_formula else text
