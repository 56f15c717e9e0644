"""Print a run's metrics on some data, their spread across clients, and the worst tenth.

Rows are read and preprocessed as in training, so data flags are needed only where this data
differs. The run's report then shows the result too.

Example:
  tfbackend evaluate run --data test.csv
  tfbackend evaluate run --held_out --round best --per_client clients.csv
"""

from __future__ import annotations

import argparse
import contextlib
from typing import TYPE_CHECKING, Any

from tfbackend.tools import flags, programs, stdout, wording
from tfbackend.tools.shared_flags import data_flags, round_flag, runner_flags, set_flag, xla_flag

if TYPE_CHECKING:
    from tfbackend.runs.reader import Run
    from tfbackend.tools.report_page.spread import Table

BEAM_OPTIONS = True


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("run", metavar="RUN", help="the folder that `tfbackend run` wrote")
    data_flags.add_source(parser, "--data", "tables, a store, or file.py:name")
    parser.add_argument(
        "--held_out",
        action="store_true",
        help="take only the clients that the run's --holdout keeps out of training; with no "
        "--data, from the run's own data",
    )
    parser.add_argument(
        "--per_client", metavar="FILE", help="write each client's metrics, as .csv or .parquet"
    )
    round_flag.add(parser)
    parser.add_argument(
        "--eval", metavar="PROGRAM", help="evaluate with this, not with the run's own evaluation"
    )
    set_flag.add_flag(parser)
    parser.add_argument(
        "--max_failed_fraction",
        type=flags.fraction,
        default=0.0,
        metavar="F",
        help="the share of the clients that may fail and be left out (default: 0)",
    )
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object on stdout, and nothing else"
    )
    data_flags.add_flags(parser)
    runner_flags.add_flags(parser)
    tuning = parser.add_argument_group("tuning")
    tuning.add_argument(
        "--scratch", metavar="FOLDER", help="where workers keep temporary files (default: in RUN)"
    )
    tuning.add_argument(
        "--shards",
        type=flags.positive_int,
        metavar="N",
        help="the most tasks (default: by workers)",
    )
    xla_flag.add_flag(tuning)


def execute(args: argparse.Namespace) -> int:
    """Evaluates, writes the report again, and prints the result."""
    with stdout.diverted() if args.json else contextlib.nullcontext():
        facts = _evaluate(args)
    if args.json:
        stdout.print_object(facts or {"kind": "evaluation", "run": args.run, "metrics": None})
    elif facts is None:
        print("The job is valid. This was a dry run, so no data was read.")
    else:
        _print(facts)
    return 0


def _evaluate(args: argparse.Namespace) -> dict[str, Any] | None:
    from tfbackend.runs import reader
    from tfbackend.scoring import table_files

    # These are checked before the wait for TensorFlow.
    options, pipeline_options = data_flags.options(args), runner_flags.pipeline_options(args)
    if args.per_client is not None:
        table_files.check_path(args.per_client, "--per_client")
    run = reader.load_run(args.run)
    number = round_flag.chosen(args, run)
    named = [] if args.eval is None else [args.eval]
    loader = programs.Loader(set_flag.settings(args), named, args.data or ())

    from tfbackend.scoring.evaluation import driver

    result = driver.evaluate(
        run,
        args.data and loader.data(args.data),
        round=number,
        per_client=args.per_client,
        held_out=args.held_out,
        evaluation=args.eval and loader.package(args.eval),
        max_failed_fraction=args.max_failed_fraction,
        scratch=args.scratch,
        pipeline_options=pipeline_options,
        shards=args.shards,
        xla=xla_flag.setting(args),
        **options.to_json(),
    )
    if result is None:
        return None
    _write_report(run)
    return result.facts


def _write_report(run: Run) -> None:
    from tfbackend.runs import description, reader
    from tfbackend.tools import report

    with contextlib.suppress(OSError):  # A run that can only be read can still be evaluated.
        now = reader.load_run(run.path)  # It may have gone on meanwhile.
        report.write_report(now, description.of_package(run))


def _print(facts: dict[str, Any]) -> None:
    from tfbackend.tools.report_page import spread

    run, subject = map(wording.printable, (facts["run"], spread.subject(facts)))
    print(f"Round {facts['round']:,} of {run}, on {subject}.")
    for table in [spread.overall(facts), *spread.tables(facts["spread"])]:
        _print_table(table)
    if facts["per_client"] is not None:
        print(f"\nWrote {wording.printable(facts['per_client'])}, with a row for each client.")


def _print_table(table: Table) -> None:
    rows = [list(map(wording.printable, row)) for row in [table.header, *table.rows]]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    print(f"\n{wording.printable(table.caption)}")
    for name, *cells in rows:
        print("", name.ljust(first), *map(str.rjust, cells, widths), sep="  ")
