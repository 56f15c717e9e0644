"""Write each row of a table with a run's prediction for it, as CSV or Parquet.

Rows are read and preprocessed as in training, so data flags are needed only where this table
differs. It needs neither labels nor client ids.

Example:
  tfbackend predict run --data new_rows.csv --out predictions.csv
  tfbackend predict run --round best --data 'days/*.parquet' --out predictions.parquet
"""

from __future__ import annotations

import argparse

from tfbackend.tools import wording
from tfbackend.tools.shared_flags import data_flags, round_flag, runner_flags

BEAM_OPTIONS = True


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's arguments."""
    parser.add_argument("run", metavar="RUN", help="the folder that `tfbackend run` wrote")
    data_flags.add_source(parser, "--data", "tables: files, globs or folders", required=True)
    parser.add_argument("--out", required=True, metavar="FILE", help="a .csv or .parquet file")
    round_flag.add(parser)
    data_flags.add_flags(parser)
    runner_flags.add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    """Writes the file, and prints what it holds."""
    from tfbackend.runs import reader
    from tfbackend.scoring import table_files

    # These are checked before the wait for TensorFlow.
    options = data_flags.options(args)
    table_files.check_path(args.out)
    run = reader.load_run(args.run)
    number = round_flag.chosen(args, run)

    from tfbackend.scoring.predictions import driver

    written = driver.predict(
        run,
        args.data,
        args.out,
        round=number,
        pipeline_options=runner_flags.pipeline_options(args),
        **options.to_json(),
    )
    if written is None:
        print("The job is valid. This was a dry run, so no table was read or written.")
        return 0
    first, last = map(wording.printable, (written.columns[0], written.columns[-1]))
    added = f"the column {first}" if first == last else f"the columns {first} to {last}"
    rows = wording.count(written.rows, "row")
    print(f"Wrote {args.out}: {rows}, with {added} from the model after round {number}.")
    return 0
