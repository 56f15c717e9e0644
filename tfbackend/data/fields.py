"""Matches a table's columns to the fields of a program's client type."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import errors, plurals
from tfbackend.data import cells, names, schemas
from tfbackend.data.manifest import Source
from tfbackend.data.options import DataOptions
from tfbackend.language import containers, dtypes, leaves, types

# What a store calls Python values that have no name of their own.
LONE_COLUMN = "value"


class Takes(enum.Enum):
    """Which of a client's data a program is given."""

    ROWS = "a sequence of its rows, or of batches of them"
    ONE_ROW = "its only row"
    ID = "its id"


@dataclasses.dataclass(frozen=True)
class Field:
    """One tensor of a record.

    Attributes:
      path: The names that lead to it, with positions for unnamed fields.
      type: Its declared type, which is that of a batch under `--batch_size`.
      row_shape: The shape that one row gives it.
      columns: The columns that it is read from; several make one vector.
    """

    path: tuple[str, ...]
    type: types.TensorType
    row_shape: cells.Shape
    columns: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def cell_shape(self) -> cells.Shape:
        """The shape of a cell in each of its columns."""
        return self.row_shape if len(self.columns) == 1 else ()

    def __str__(self) -> str:
        return f"the field {self.name!r} ({self.type})" if self.path else f"the value ({self.type})"


def takes(client_type: types.Type) -> Takes:
    """Returns what a program with that client type is given."""
    if isinstance(client_type, types.SequenceType):
        return Takes.ROWS
    is_tensor = isinstance(client_type, types.TensorType)
    return Takes.ID if is_tensor and client_type == types.TensorType(np.str_) else Takes.ONE_ROW


def record_type(client_type: types.Type) -> types.Type:
    """The type of one element of a client's value, or of the value if it is no sequence."""
    return client_type.element if isinstance(client_type, types.SequenceType) else client_type


def declared(client_type: types.Type, batch_size: int | None) -> list[Field]:
    """Lists the fields that rows must fill, in leaf order, with no columns chosen yet."""
    if batch_size is not None and takes(client_type) is not Takes.ROWS:
        raise errors.InputError(
            f"--batch_size needs a program whose clients hold sequences, not {client_type}."
        )
    if takes(client_type) is Takes.ID:
        return []
    fields = []
    record = record_type(client_type)
    leaf_types = leaves.leaf_types(record)
    paths = leaves.fold([[()]] * len(leaf_types), record, _prefixed)
    for path, leaf in zip(paths, leaf_types, strict=True):
        if not isinstance(leaf, types.TensorType):
            raise errors.InputError(
                f"Clients of type {client_type} cannot be read from data. Change the program to "
                "take one client value: a sequence of records of tensors (the client's rows), "
                "one such record (its only row), or a string (its id). For several datasets, "
                "such as `train_data` and `test_data`, take one and divide it with "
                "`tff.federated_map` of a TensorFlow computation that uses `take` and `skip`."
            )
        field = Field(path, leaf, leaf.shape)
        if batch_size is not None and leaf.shape is not None:
            if not leaf.shape or leaf.shape[0] not in (None, batch_size):
                raise errors.InputError(
                    f"--batch_size {batch_size} does not suit {field}, whose first dimension would "
                    "have to be the batch. Leave the flag out if the program takes single rows."
                )
            field = Field(path, leaf, leaf.shape[1:])
        fields.append(field)
    return fields


def match(
    fields: Sequence[Field],
    schema: pa.Schema,
    client_column: str | None,
    options: DataOptions,
    table: str,
    sources: Iterable[Source] = (),
) -> list[Field]:
    """Chooses each field's columns, which may include `client_column`. Errors name `table`.

    The rows' `sources` are checked for a first row that was taken for a header with no evidence.
    """
    if not fields:
        return []
    _check_headers(sources, fields, options)
    columns = schemas.user_columns(schema)
    chooser = _Chooser(fields, columns, client_column, table)
    stated = chooser.stated(options.columns)
    matched = []
    for number, field in enumerate(fields):
        chosen = stated.get(number) or [chooser.by_name(field)]
        matched.append(dataclasses.replace(field, columns=tuple(chosen)))
        _check_shape(matched[-1], schema, options.batch_size)
    _check_maps([column for field in matched for column in field.columns], columns, table)
    return matched


def match_again(
    fields: Sequence[Field],
    needed: Sequence[int],
    schema: pa.Schema,
    options: DataOptions,
    source: Source,
) -> list[Field]:
    """Chooses the columns of the `needed` fields, in a table that may lack those of the others.

    A field keeps the columns that it has, unless `--columns` gives it others. That flag may list
    all the fields, or only the needed ones.
    """
    held, table = schemas.user_columns(schema), source.path
    if options.columns or not any(field.columns for field in fields):
        _check_headers([source], fields, options)
    ids = names.find(options.client_column, held) if options.client_column else None
    columns = [name for name in held if name != ids]
    others = [c for n, field in enumerate(fields) if n not in needed for c in field.columns]
    absent = [name for name in others if names.find(name, held) is None]
    chooser = _Chooser([fields[number] for number in needed], columns, ids, table)
    try:
        stated = _Chooser(fields, columns + absent, ids, table).stated(options.columns)
    except errors.InputError:
        stated = {needed[n]: chosen for n, chosen in chooser.stated(options.columns).items()}
    matched = []
    for number in needed:
        field = fields[number]
        entry = f"{field.name}=COLUMN" if field.path else "COLUMN"
        advice = f"Training read it into {field}; --columns {entry} takes another."
        wanted = stated.get(number) or field.columns or [chooser.by_name(field)]
        chosen = tuple(names.require(name, held, table, advice) for name in wanted)
        matched.append(dataclasses.replace(field, columns=chosen))
        _check_shape(matched[-1], schema, batch_size=1)
    _check_maps([column for field in matched for column in field.columns], columns, table)
    return matched


def _check_headers(
    sources: Iterable[Source], fields: Sequence[Field], options: DataOptions
) -> None:
    """Refuses a header that is in doubt, unless the program or `--columns` has one of its names."""
    doubtful = [source for source in sources if source.doubtful_header]
    if not doubtful:
        return
    items = [item for entry in options.columns for item in (entry, *re.split("[,+=]", entry))]
    exact = {names.fold(name) for field in fields for name in (field.name, *field.path[-1:])}
    exact |= set(map(names.fold, items))
    # A pattern with hardly a letter of its own would match values as well as names.
    patterns = [item for item in items if re.search(r"\w{3}", item)]
    for source in doubtful:
        header = source.doubtful_header
        if exact.isdisjoint(map(names.fold, header)) and not any(
            names.expand(pattern, header) for pattern in patterns
        ):
            raise errors.InputError(
                f"{source.path}: its first row could be a header or data, and the program names "
                f"none of its cells: {names.listed(header)}. {names.header_advice()}"
            )


def _check_maps(used: list[str], columns: list[str], table: str) -> None:
    """Refuses a JSON object that some rows keep whole, while others have a column for each key."""
    for whole in (column for column in columns if column.endswith(schemas.MAP_SUFFIX)):
        prefix = whole.removesuffix(schemas.MAP_SUFFIX) + "."
        keys = {column for column in columns if column.startswith(prefix)}
        if keys and not {whole, *keys}.isdisjoint(used):
            raise errors.InputError(
                f"{table} has rows in which {prefix[:-1]!r} has too many different keys to make "
                "each a column. If you need them, name them with --columns while the tables are "
                f"read, as in --columns 'x={prefix}*'."
            )


def _prefixed(_: types.StructType, children: containers.Fields) -> list[tuple[str, ...]]:
    """Puts each child's name, or else its position, before the paths of its leaves."""
    return [(name or str(n), *path) for n, (name, paths) in enumerate(children) for path in paths]


@dataclasses.dataclass(frozen=True)
class _Chooser:
    """Chooses among a table's columns for some fields."""

    fields: Sequence[Field]
    columns: list[str]
    client_column: str | None
    table: str

    @property
    def _offered(self) -> list[str]:
        return self.columns if self.client_column is None else [self.client_column, *self.columns]

    def by_name(self, field: Field) -> str:
        """Finds the column for a field that `--columns` does not mention."""
        found = names.find(field.name, self._offered) if field.path else None
        last_names = [other.path[-1:] for other in self.fields]
        if found is None and len(field.path) > 1 and last_names.count(field.path[-1:]) == 1:
            found = names.find(field.path[-1], self._offered)
        if found is not None:
            return found
        if len(self.fields) == len(self.columns) == 1:
            return self.columns[0]
        if not field.path or field.path[-1].isdigit():
            example = ",".join(self.columns[: len(self.fields)])
            raise errors.InputError(
                f"The program does not name {field}, so say which column it takes, as in "
                f"--columns {example}. The columns of {self.table} are: "
                f"{names.listed(self._offered)}."
            )
        advice = f"The program needs it for {field}; --columns {field.name}=COLUMN takes another."
        return names.require(field.name, self._offered, self.table, advice)

    def stated(self, entries: Sequence[str]) -> dict[int, list[str]]:
        """Returns the columns that `--columns` gives to fields, by the fields' positions."""
        unnamed: list[list[str]] = []
        chosen: dict[int, list[str]] = {}
        current = None
        for item in (item for entry in entries for item in self._items(entry, ",")):
            name, equals, rest = item.partition("=")
            if equals and item not in self._offered:
                current = chosen.setdefault(self._position(name), [])
                current.extend(self._columns(rest))
            elif current is None:
                unnamed.append(self._columns(item))
            else:
                current.extend(self._columns(item))
        return chosen | self._in_order(unnamed, chosen) if unnamed else chosen

    def _items(self, text: str, separator: str) -> list[str]:
        # A column's name may hold the separator, also after `field=`.
        if any(names.find(name, self._offered) for name in (text, text.partition("=")[2])):
            return [text]
        return [item.strip() for item in text.split(separator)]

    def _columns(self, item: str) -> list[str]:
        columns = []
        for name in self._items(item, "+"):
            matched = [] if name in self._offered else names.expand(name, self.columns)
            if not any(wildcard in name for wildcard in "*?[") or not matched:
                matched = [names.require(name, self._offered, self.table, "--columns names it.")]
            columns += matched
        return columns

    def _position(self, name: str) -> int:
        field_names = [field.name for field in self.fields]
        found = names.find(name.strip(), field_names)
        if found is None:
            raise errors.InputError(
                f"--columns names the field {name!r}, but the program's fields are: "
                f"{names.listed([name for name in field_names if name])}."
            )
        return field_names.index(found)

    def _in_order(
        self, items: list[list[str]], taken: dict[int, list[str]]
    ) -> dict[int, list[str]]:
        """Gives each remaining field one item, or else as many columns as it has elements."""
        free = [number for number in range(len(self.fields)) if number not in taken]
        if len(items) == len(free):
            return dict(zip(free, items, strict=True))
        columns = [column for item in items for column in item]
        if len(free) == 1:
            return {free[0]: columns}
        sizes = [
            dtypes.num_elements_in_shape(self.fields[number].row_shape) or 1 for number in free
        ]
        if sum(sizes) != len(columns):
            raise errors.InputError(
                f"--columns gives {plurals.count(len(columns), 'column')} for "
                f"{plurals.count(len(free), 'field')}: "
                f"{', '.join(str(self.fields[number]) for number in free)}. Give one item for each "
                "field, with + between the columns of a vector, as in --columns a+b,label."
            )
        ends = np.cumsum(sizes).tolist()
        return {
            n: columns[end - size : end] for n, size, end in zip(free, sizes, ends, strict=True)
        }


def _check_shape(field: Field, schema: pa.Schema, batch_size: int | None) -> None:
    """Refuses columns that could not give the field its shape, whatever their cells hold."""
    shape, count = field.row_shape, len(field.columns)
    if shape is None:
        return
    could_be_batch = batch_size is None and shape[:1] == (None,)
    advice = cells.BATCH_ADVICE if could_be_batch else "Choose its columns with --columns."
    if count > 1:
        if shape != (None,) and dtypes.num_elements_in_shape(shape) != count:
            raise errors.InputError(f"{count} columns do not make {field}. {advice}")
        return
    (column,) = field.columns
    held = schema.field(column).type if column in schema.names else schemas.TEXT
    depth = schemas.innermost(held)[1]
    if cells.holds_one_value(shape) or pa.types.is_null(held):
        return
    if held == schemas.TEXT:  # It may spell out a list of numbers.
        fits = field.type.dtype.kind not in "US" and (None not in shape or len(shape) == 1)
    else:
        fits = depth == len(shape) if None in shape else depth > 0
    if not fits:
        raise errors.InputError(
            f"Column {column!r} holds {schemas.type_name(held)}, which does not make {field}. "
            f"{advice}"
        )
