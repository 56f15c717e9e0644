"""The flags that say how to read a user's data, shared by the commands that do."""

from __future__ import annotations

import argparse
import dataclasses

from tfbackend.data.options import DECIMAL_MARKS, SPLITS, DataOptions
from tfbackend.tools import flags

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares a flag for each field of `DataOptions`."""
    _add_column_flags(parser.add_argument_group("clients and columns"))
    _add_file_flags(parser.add_argument_group("files that can be read in more than one way"))
    _add_split_flags(parser.add_argument_group("data with no clients of its own"))


def add_source(
    parser: argparse._ActionsContainer, flag: str, description: str, required: bool = False
) -> None:
    """Declares a flag for a DATA argument, which may be several paths."""
    parser.add_argument(
        flag,
        action="extend",
        nargs="+",
        required=required,
        metavar="DATA",
        help=f"{description}; may be repeated",
    )


def options(args: argparse.Namespace) -> DataOptions:
    """The options that the flags give."""
    values = {field.name: getattr(args, field.name) for field in dataclasses.fields(DataOptions)}
    return DataOptions(**{name: value for name, value in values.items() if value is not None})


def _add_column_flags(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--client_column", metavar="NAME", help="the column with the client ids")
    group.add_argument(
        "--client_from_file",
        action="store_true",
        help="each file is one client, whose id is the file's name without its extension",
    )
    group.add_argument(
        "--column_names", metavar="A,B,C", help="the names of the columns of a file with no header"
    )
    group.add_argument(
        "--columns",
        action="append",
        metavar="LIST",
        help="the columns for the program's fields, in order (a,b) or by field (x=a,y=b); "
        "a+b+c or pixel* makes one vector",
    )
    group.add_argument(
        "--batch_size",
        type=flags.positive_int,
        metavar="N",
        help="rows to a batch, for a program that expects batches",
    )
    group.add_argument(
        "--missing",
        action="append",
        metavar="TEXT",
        help="text that counts as an empty cell, such as '?' or NA; may be repeated",
    )
    group.add_argument(
        "--fill_empty",
        action="append",
        metavar="[COLUMN=]VALUE",
        help="what an empty cell means, in one column or in all; may be repeated",
    )
    group.add_argument(
        "--drop_empty",
        action="append",
        metavar="COLUMN",
        help="leave out rows in which this column is empty; may be repeated",
    )


def _add_file_flags(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--decimal_mark",
        choices=DECIMAL_MARKS,
        metavar="MARK",
        help="'.' or ','; the other then groups thousands",
    )
    group.add_argument(
        "--delimiter",
        type=lambda text: _DELIMITER_NAMES.get(text, text),
        metavar="TEXT",
        help="what separates the cells, such as ';' or '::', or 'tab' or 'space'",
    )
    group.add_argument("--encoding", metavar="NAME", help="the text encoding, such as cp1251")
    group.add_argument(
        "--header_line",
        type=flags.non_negative_int,
        metavar="N",
        help="the line with the column names; with --column_names, the last line above the rows",
    )
    group.add_argument(
        "--footer_rows",
        type=flags.non_negative_int,
        metavar="N",
        help="rows at the end of each CSV file or sheet that are not data",
    )
    group.add_argument(
        "--literal_quotes", action="store_true", help='" is ordinary text, as in some TSV files'
    )
    group.add_argument(
        "--verbatim",
        action="store_true",
        help="keep spaces around ids, line ends in cells and accents exactly as written",
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of an Excel workbook")
    group.add_argument("--sql_split", metavar="NAME", help="the split of a TFF SQLite dataset")


def _add_split_flags(group: argparse._ArgumentGroup) -> None:
    group.add_argument("--split", choices=SPLITS, help="deal rows evenly, or skewed by label")
    group.add_argument(
        "--num_clients", type=flags.positive_int, metavar="N", help="how many clients to make"
    )
    group.add_argument("--label_column", metavar="NAME", help="the labels for --split dirichlet")
    group.add_argument(
        "--alpha",
        type=float,
        metavar="A",
        help=f"the smaller, the fewer labels a client has (default: {DataOptions.alpha})",
    )
    group.add_argument(
        "--split_seed",
        type=flags.non_negative_int,
        metavar="S",
        help=f"the seed of the split (default: {DataOptions.split_seed})",
    )
