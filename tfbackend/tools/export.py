"""Export a package, or a run's trained model, as a SavedModel that needs only TensorFlow.

A package gets a signature for each piece of its round. A run gets `serving_default`,
`serving_raw` for a table's columns, and model.keras if the model came from Keras.

Example:
  tfbackend export package --out round_model
  tfbackend export run --out saved_model
  tfbackend export run --round best --out saved_model
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage
from tfbackend.mapreduce import package_files
from tfbackend.tools import metrics
from tfbackend.tools.shared_flags import round_flag

if TYPE_CHECKING:
    from tfbackend.mapreduce.package import Package
    from tfbackend.runs.reader import Run


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="PACKAGE|RUN", help="the folder to export")
    parser.add_argument("--out", metavar="SAVED_MODEL", required=True, help="the folder to write")
    round_flag.add(parser)


def execute(args: argparse.Namespace) -> int:
    from tfbackend.runs import reader

    is_run = reader.is_run(args.source)
    if not is_run and not package_files.is_package(args.source):
        found = "is no package or run" if storage.exists(args.source) else "does not exist"
        raise errors.InputError(
            f"{args.source} {found}. Name the --out of `tfbackend package` or `tfbackend run`."
        )
    if not is_run and args.round is not None:
        raise errors.InputError(f"--round is for a run, and {args.source} is a package.")

    from tfbackend.data import names
    from tfbackend.mapreduce.export import KERAS_MODEL, STRUCTURE
    from tfbackend.runs.budget import inheritance

    if not is_run:
        export_saved_model(args.source, args.out)
        print(f"Wrote {args.out}, with a signature for each piece of the round.")
    else:
        run = reader.load_run(args.source)
        number = round_flag.chosen(args, run)
        export_saved_model(run, args.out, round=number)
        if run.package.model_export is not None:
            print(f"Wrote {args.out}: the model after round {number}, as `serving_default`.")
            structure = json.loads(storage.read_bytes(storage.join(args.out, STRUCTURE)))
            if inputs := list(structure.get("columns", {}).values()):
                print(f"`serving_raw` takes the table's columns: {names.listed(inputs)}.")
        else:
            print(f"Wrote {args.out}, with a signature for each piece of the round.")
            if run.package.state_type is not None:
                has_model = "preprocess" in run.package.contents.graphs
                lack = "a model that cannot predict from its weights" if has_model else "no model"
                print(f"The program has {lack}. `state` gives its state after round {number}.")
        if privacy := inheritance.present_privacy(run):
            print(f"The run's epsilon is {metrics.privacy_text(privacy)}.")
            if isinstance(args.round, str):
                print("It does not cover the choice of the best round, which had no noise.")
    if storage.is_file(keras_model := storage.join(args.out, KERAS_MODEL)):
        print(f"Wrote {keras_model}.")
    print(f"Next: saved_model_cli show --all --dir {shlex.quote(args.out)}")
    return 0


def export_saved_model(
    source: Package | Run | storage.Path,
    path: storage.Path,
    state: Any = None,
    round: int | str | None = None,
) -> None:
    """Writes a SavedModel that needs only TensorFlow.

    That of a package has a signature for each piece of the round, `initialize` included.

    That of a run is the trained model, with the signatures `serving_default` and, for a table's
    columns, `serving_raw`, and with `model.keras` beside it if it came from Keras. For a program
    that has no model, it has the round's signatures and `state`, which returns the run's state.

    Args:
        source: A `Package`, a run from `beam_pipelines.load_run`, or the path of either.
        path: A new or empty folder, or an earlier export, which is then replaced.
        state: A state to export in place of the run's last. With one, a package exports as a run.
        round: The run's round to export: a number, "best" or "best:METRIC". By default the last.
    """
    from tfbackend.mapreduce import export
    from tfbackend.mapreduce.package import Package
    from tfbackend.runs import reader

    if isinstance(source, str | os.PathLike):
        source = reader.load_run(source) if reader.is_run(source) else Package.load(source)
    if round is not None and state is not None:
        raise errors.InputError("`state` and `round` both say what to export. Give one of them.")
    if round is not None and isinstance(source, Package):
        raise errors.InputError("`round` is for a run, and this is a package.")
    if isinstance(source, reader.Run):
        from tfbackend.scoring.table_options import TrainingTable

        number = source.round_number(round)
        columns = TrainingTable.of(source, number).field_columns
        export.write(
            source.package, path, source.state(number) if state is None else state, columns
        )
    elif isinstance(source, Package):
        export.write(source, path, state)
    else:
        raise TypeError(f"Expected a Package, a run or a path, found {type(source).__name__}.")
