"""Group the rows of tables by client, into a store that rounds read quickly.

Tables are CSV, TSV, JSON, Parquet, Feather, Excel, TFRecord or TFF's SQLite datasets: files, globs
or folders, local or in a bucket.

Example:
  tfbackend partition events.csv --client_column user --out events_store
  tfbackend partition images/ --split iid --num_clients 100 --out images_store
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfbackend import errors
from tfbackend.tools import programs, wording
from tfbackend.tools.shared_flags import data_flags, runner_flags, set_flag

if TYPE_CHECKING:
    from tfbackend.language import types

BEAM_OPTIONS = True

_COLUMNS_SHOWN = 40


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("tables", nargs="+", metavar="TABLE", help="a file, a glob or a folder")
    parser.add_argument("--out", required=True, metavar="STORE", help="the folder to write")
    parser.add_argument(
        "--package",
        metavar="PACKAGE|PROGRAM",
        help="check the cells now, and store them in the types that this program declares",
    )
    set_flag.add_flag(parser)
    data_flags.add_flags(parser)
    runner_flags.add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    """Writes the store, and prints what it holds."""
    from tfbackend.beam_pipelines import partition
    from tfbackend.data import description

    store = partition.partition(
        args.tables,
        args.out,
        data_flags.options(args),
        client_type=_client_type(args),
        pipeline_options=runner_flags.pipeline_options(args),
    )
    if store is None:
        print("The job is valid. This was a dry run, so nothing was read or written.")
    else:  # Its notes have just been logged.
        print(format_description(description.describe(store) | {"notes": []}))
    return 0


def format_description(store: Mapping[str, Any]) -> str:
    """A store's description as text for people."""
    spread = store["rows_per_client"]
    sizes = ", ".join(f"{name} {value:,}" for name, value in spread.items() if name != "mean")
    by_column = (
        f", by {wording.printable(store['client_column'])}" if store["client_column"] else ""
    )
    lines = [
        f"Store            {store['path']}",
        f"Clients          {store['clients']:,}{by_column}",
        f"Rows             {store['rows']:,} ({store['bytes'] / 1e6:,.1f} MB)",
        f"Rows per client  {sizes}, mean {spread['mean']:,.1f}",
        f"Largest client   {wording.printable(store['largest_client'])}",
        f"Columns          {len(store['columns']):,}",
    ]
    shown = dict(itertools.islice(store["columns"].items(), _COLUMNS_SHOWN))
    lines += [f"  {wording.printable(name):<14} {held}" for name, held in shown.items()]
    if len(shown) < len(store["columns"]):
        lines.append(f"  and {len(store['columns']) - len(shown):,} more")
    lines += [f"Note             {wording.printable(note)}" for note in store["notes"]]
    return wording.harmless("\n".join(lines))


def _client_type(args: argparse.Namespace) -> types.Type | None:
    if args.package is None:
        if args.set:
            raise errors.InputError("--set is for a PROGRAM's function. Give that as --package.")
        return None
    loader = programs.Loader(set_flag.settings(args), [args.package])
    return loader.package(args.package).value.client_type
