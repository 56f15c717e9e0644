"""What a user may say about their data. Each field is the flag of the same name."""

from __future__ import annotations

import codecs
import collections
import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfbackend import errors
from tfbackend.data import names

SPLITS = ("iid", "dirichlet")
DECIMAL_MARKS = (".", ",")

_LISTS = ("columns", "fill_empty", "drop_empty", "column_names", "missing")
# A split holds a number for each client, whether or not there are rows for them all.
_MAX_MADE_UP_CLIENTS = 100_000_000


@dataclasses.dataclass(frozen=True)
class DataOptions:
    """How tables are read, how their rows become clients, and how those reach a program.

    Attributes:
      client_column: The column that holds each row's client id.
      columns: The columns for each field, such as `("x=pixel*", "y=label")`.
      batch_size: Rows to a batch, for a program that expects batches.
      fill_empty: What empty cells mean: `"COLUMN=VALUE"`, or `"VALUE"` for every column.
      drop_empty: Columns in which an empty cell means that the row is left out.
      decimal_mark: `"."` or `","`, where a file's numbers leave that open.
      delimiter: The text between cells, such as `";"` or `"::"`, where the file leaves that open.
      encoding: The text encoding, in place of the one that is detected.
      header_line: The line that names the columns, counted from 1. With `column_names`, the
        last line above the rows, or 0.
      footer_rows: How many rows at the end of each CSV file or sheet are not data.
      literal_quotes: Whether `"` is an ordinary character, as in some TSV files.
      verbatim: Whether to keep spaces around ids, line ends in cells and decomposed accents.
      sql_split: The split to read from a TFF SQLite dataset.
      split: `"iid"` or `"dirichlet"`, to make up clients for data that has none.
      num_clients: How many clients `split` makes.
      label_column: The labels by which a Dirichlet split is skewed.
      alpha: The Dirichlet concentration. The smaller, the fewer labels a client has.
      split_seed: The seed of `split`.
      column_names: The columns of a file that has no header, as a list or as `"a,b,c"`.
      missing: Texts that count as an empty cell, such as `("?", "NA")`.
      client_from_file: Whether each file is one client, with the file's name as its id.
      sheet: The sheet to read from an Excel workbook.
    """

    client_column: str | None = None
    columns: Sequence[str] = ()
    batch_size: int | None = None
    fill_empty: Sequence[str] = ()
    drop_empty: Sequence[str] = ()
    decimal_mark: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header_line: int | None = None
    footer_rows: int | None = None
    literal_quotes: bool = False
    verbatim: bool = False
    sql_split: str | None = None
    split: str | None = None
    num_clients: int | None = None
    label_column: str | None = None
    alpha: float = 0.5
    split_seed: int = 0
    column_names: Sequence[str] = ()
    missing: Sequence[str] = ()
    client_from_file: bool = False
    sheet: str | None = None

    def __post_init__(self) -> None:
        for name in _LISTS:
            object.__setattr__(self, name, _texts(getattr(self, name)))
        given = (
            self.column_names[0].split(",") if len(self.column_names) == 1 else self.column_names
        )
        object.__setattr__(self, "column_names", tuple(name.strip() for name in given))
        self._check_values()
        self._check_column_names()
        self._check_split()

    def to_json(self) -> dict[str, Any]:
        """The options as JSON values, which `from_json` reads."""
        return dataclasses.asdict(self) | {name: list(getattr(self, name)) for name in _LISTS}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> DataOptions:
        """The inverse of `to_json`."""
        return cls(**fields)

    def filler(self, column: str, named_only: bool = False) -> str | None:
        """The text that an empty cell of that column stands for, if the user has said."""
        for_all = named = None
        for entry in self.fill_empty:  # A later entry overrides an earlier one.
            name, equals, value = entry.partition("=")
            if not equals:
                for_all = entry
            elif names.fold(name) == names.fold(column):
                named = value
        return named if named is not None or named_only else for_all

    def _check_values(self) -> None:
        least = {"batch_size": 1, "header_line": 0 if self.column_names else 1, "num_clients": 1}
        for name, minimum in (least | {"footer_rows": 0, "split_seed": 0}).items():
            value = getattr(self, name)
            if value is not None and value < minimum:
                raise errors.InputError(f"--{name} must be at least {minimum}, not {value}.")
        if self.decimal_mark not in (None, *DECIMAL_MARKS):
            raise errors.InputError(f"--decimal_mark is '.' or ',', not {self.decimal_mark!r}.")
        if self.delimiter is not None and not re.fullmatch('[^"\r\n]+', self.delimiter):
            raise errors.InputError(
                "--delimiter is text with no quote or line end, such as ';', '::' or 'tab', not "
                f"{self.delimiter!r}."
            )
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise errors.InputError(
                    f"--encoding {self.encoding!r} is not a text encoding that Python knows. "
                    "Try one such as utf-8, cp1251 or shift_jis."
                ) from None

    def _check_column_names(self) -> None:
        for name, count in collections.Counter(map(names.fold, self.column_names)).items():
            if count > 1 or not name:
                fault = f"{name!r} {count} times" if name else "an empty name"
                raise errors.InputError(
                    f"--column_names has {fault}. Give each column a name of its own."
                )

    def _check_split(self) -> None:
        if self.client_from_file and (self.client_column is not None or self.split is not None):
            other = "--client_column" if self.split is None else "--split"
            raise errors.InputError(f"Give {other} or --client_from_file, not both.")
        if self.split is None:
            if self.num_clients is not None or self.label_column is not None:
                raise errors.InputError(
                    "--num_clients and --label_column make up clients for data that has none, "
                    "and need --split iid or --split dirichlet."
                )
            return
        if self.split not in SPLITS:
            raise errors.InputError(f"--split is iid or dirichlet, not {self.split!r}.")
        if self.client_column is not None:
            raise errors.InputError("Give --client_column or --split, not both.")
        if self.num_clients is None:
            raise errors.InputError("--split needs --num_clients, the number of clients to make.")
        if self.num_clients > _MAX_MADE_UP_CLIENTS:
            raise errors.InputError(
                f"--num_clients is at most {_MAX_MADE_UP_CLIENTS:,}, not {self.num_clients:,}. "
                "For more, add a column of ids and name it with --client_column."
            )
        if (self.split == "dirichlet") != (self.label_column is not None):
            raise errors.InputError("--split dirichlet and --label_column go together.")
        if not 0 < self.alpha < float("inf"):
            raise errors.InputError(f"--alpha must be a positive number, not {self.alpha}.")


def _texts(value: Any) -> tuple[str, ...]:
    """A list option, which may be given as its one item. A number stands for its spelling."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return () if value in (None, "") else (str(value),)
