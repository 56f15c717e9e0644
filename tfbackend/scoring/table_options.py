"""The options for reading a table as a run read its own."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import re
import shlex
from collections.abc import Collection, Sequence
from typing import Any

from tfbackend import errors, storage
from tfbackend.data import fetching, manifest, names
from tfbackend.data.fields import Field
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import tables
from tfbackend.data.readers.read_context import ReadContext, TableFile
from tfbackend.data.shards import ShardReader
from tfbackend.runs.reader import Run

_LOGGER = logging.getLogger(__name__)

_SPLIT = ("split", "num_clients", "label_column", "alpha", "split_seed")
_CLIENTS = ("client_column", "client_from_file", *_SPLIT)
# What a program makes of a store's rows.
_READING = ("columns", "batch_size", "fill_empty", "decimal_mark", "missing")
# A rule that is given now joins training's, and comes after them.
_RULES = ("fill_empty", "drop_empty", "missing")
# Another file may be saved otherwise, and nothing in it would show that these misread it.
_OF_ONE_FILE = ("encoding", "header_line", "footer_rows", "literal_quotes", "sheet", "sql_split")


@dataclasses.dataclass(frozen=True)
class TrainingTable:
    """How a run read the data of one round.

    Attributes:
      options: The options that were set, by name.
      field_columns: The columns of each field; None if that is unknown, or there was no table.
      sources: The data as it was given.
      is_python_object: Whether the data was one, and so no table.
    """

    options: dict[str, Any]
    field_columns: Sequence[Sequence[str]] | None
    sources: Sequence[str]
    is_python_object: bool

    @classmethod
    def of(cls, run: Run, round: int) -> TrainingTable:
        period = run.settings.data_of(round)
        layout = period.table
        for store in (storage.join(run.path, period.folder), period.store):
            if layout is None and manifest.is_store(store):
                reading = DataOptions.from_json(period.reading)
                layout = ShardReader(store, run.package.client_type, reading).table_layout
        stored = layout and layout["options"]
        options = DataOptions.from_json((stored or {}) | period.reading | (period.cells or {}))
        columns = layout["field_columns"] if layout and stored else None
        return cls(_set_in(options), columns, period.sources, bool(layout) and not stored)

    def overridden(self, given: DataOptions, carried: Collection[str]) -> DataOptions:
        """The `given` options, with training's for those of `carried` that they leave open."""
        now = _set_in(given)
        kept = {name: value for name, value in self.options.items() if name in carried}
        if now.keys() & _CLIENTS:
            kept = {name: value for name, value in kept.items() if name not in _CLIENTS}
        if "drop_empty" in kept:
            kept["drop_empty"] = [name for name in kept["drop_empty"] if given.filler(name) is None]
        joined = {name: (*kept.get(name, ()), *now[name]) for name in _RULES if name in now}
        return DataOptions.from_json(kept | now | joined)

    def with_columns(self, declared: Sequence[Field], given: DataOptions) -> list[Field]:
        """The program's fields, each with the columns that it had, if those are known."""
        old_ids = names.fold(self.options.get("client_column", ""))
        found = list(declared)
        for number, columns in enumerate(self.field_columns or ()):
            if given.client_column is not None:
                columns = [given.client_column if names.fold(c) == old_ids else c for c in columns]
            found[number] = dataclasses.replace(found[number], columns=tuple(columns))
        return found

    def with_columns_named(self, declared: Sequence[Field], given: DataOptions) -> DataOptions:
        """The `given` options, with `--columns` naming training's for each field that it leaves.

        Training's own flag would not do: a wildcard may match others in another table.
        """
        if not self.field_columns or "columns" not in self.options:
            return given
        stated = () if given.columns == self.options.get("columns") else given.columns
        items = [item for entry in stated for item in entry.split(",")]
        if items and "=" not in items[0]:  # It lists every field, in order.
            return given
        taken = {names.fold(item.partition("=")[0]) for item in items if "=" in item}
        entries = list(stated)
        for field in self.with_columns(declared, given):
            if names.fold(field.name) not in taken:
                entries += [f"{field.name}={field.columns[0]}", *field.columns[1:]]
        return dataclasses.replace(given, columns=entries)

    def options_for_all(self, files: Sequence[TableFile], given: DataOptions) -> DataOptions:
        """The options for reading some tables, or with none a store or a Python object.

        What `given` sets overrides the run's options.
        """
        if not files:
            return self.overridden(given, _READING)
        notes: list[str] = []
        first, *others = files
        options = self.options_for(first, given, notes)
        found = fetching.each(lambda file: self.options_for(file, given, []), others, first.path)
        for file, its_options in zip(others, found, strict=True):
            if its_options != options:
                raise errors.InputError(
                    f"{first.name} and {file.name} are not laid out alike. Say how all are to be "
                    "read with --delimiter and --column_names, or give them one at a time."
                )
        for note in notes:
            _LOGGER.warning("%s", note)
        return options

    def options_for(
        self, file: TableFile, given: DataOptions, notes: list[str], needed: Collection[str] = ()
    ) -> DataOptions:
        """The options for one file, whose first rows show whether it is laid out as training's.

        A file with no header has all of training's columns, or only those that are `needed`.
        """
        carried = [*_CLIENTS, *_READING, *_RULES, "verbatim"]
        for name in _OF_ONE_FILE:
            if name in self.options and name not in _set_in(given):
                if file.path in self.sources:
                    carried.append(name)
                    notes.append(f"{file.name}: read with training's --{name}.")
                else:
                    notes.append(f"Training had --{name}. Give it again if this table needs it.")
        options = self.overridden(given, carried)
        choices = [options]
        if "delimiter" in self.options and given.delimiter is None:
            choices.insert(0, dataclasses.replace(options, delimiter=self.options["delimiter"]))
        if "column_names" in self.options and not given.column_names:
            return self._with_or_without_header(file, choices, notes, needed)
        if len(choices) > 1 and len(_columns_if_read(file, choices[0]) or ()) < 2:
            return options
        return choices[0]

    def _with_or_without_header(
        self, file: TableFile, choices: list[DataOptions], notes: list[str], needed: Collection[str]
    ) -> DataOptions:
        all_names = list(self.options["column_names"])
        stated = re.split("[,+=]", ",".join(choices[0].columns))
        known = set(map(names.fold, [*all_names, *needed, *stated]))
        for options in choices:
            header = set(_columns_if_read(file, options) or ()) - file.constants.keys()
            if known & set(map(names.fold, header)):
                return options
        wanted = set(map(names.fold, needed))
        needed_names = [name for name in all_names if names.fold(name) in wanted]
        problem = None
        for column_names in filter(None, [all_names, needed_names]):
            for options in choices:
                named = dataclasses.replace(options, column_names=column_names)
                try:
                    found = _first_columns(file, named)
                except errors.InputError as error:
                    problem = problem or error
                    continue
                if found[: len(column_names)] != column_names:
                    return options  # It is empty, or its format names the columns.
                notes.append(f"{file.name}: read with {_flag(column_names)}, as in training.")
                return named
        raise errors.InputError(
            f"{file.name} names none of the training table's columns, and cannot be read with "
            f"training's {_flag(all_names)}.\n{problem}\n"
            "Give --column_names with the columns that this table has, in its order."
        )


def _set_in(options: DataOptions) -> dict[str, Any]:
    """The options that differ from their defaults."""
    defaults = dataclasses.asdict(DataOptions())
    return {name: value for name, value in vars(options).items() if value != defaults[name]}


def _first_columns(file: TableFile, options: DataOptions) -> list[str]:
    chunks = tables.read(ReadContext(file, options, as_given=True))
    return next((chunk.rows.schema.names for chunk in chunks), [])


def _columns_if_read(file: TableFile, options: DataOptions) -> list[str] | None:
    with contextlib.suppress(errors.InputError):
        return _first_columns(file, options)
    return None


def _flag(column_names: Sequence[str]) -> str:
    return f"--column_names {shlex.quote(','.join(column_names))}"
