"""Run rounds of a package or a program over client data, on Beam.

Each round is committed to --out as it ends. The same command resumes a run that was stopped, and a
larger --rounds extends one that has finished.

Example:
  tfbackend run program.py:process --data events.csv --client_column user --rounds 20 --out run
  tfbackend run program.py:process --data store --holdout 0.2 --rounds 20 --out run
  tfbackend run package --data store --rounds 500 --clients_per_round 100 --seed 1 --out run \\
      --eval program.py:evaluation --eval_data held_out --eval_every 10
  tfbackend run program.py:process --set learning_rate=0.1 --data monday.csv tuesday.csv \\
      --client_column user --rounds 40 --new_data --json --out run
"""

from __future__ import annotations

import argparse
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfbackend import errors, waits
from tfbackend.tools import flags, programs, stdout
from tfbackend.tools.shared_flags import (
    data_flags,
    grappler_flags,
    runner_flags,
    set_flag,
    xla_flag,
)

BEAM_OPTIONS = True

# The flags that `run_rounds` takes as they are.
_PASSED_ON = (
    "clients_per_round",
    "holdout",
    "seed",
    "initial_state",
    "public_initial_state",
    "new_data",
    "eval_every",
    "delta",
    "max_epsilon",
    "max_failed_fraction",
    "keep_checkpoints",
    "keep_every",
    "take_over",
    "rounds_per_job",
    "shards",
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.add_argument("program", metavar="PACKAGE|PROGRAM", help="a package, or file.py:name")
    set_flag.add_flag(parser)
    data_flags.add_source(parser, "--data", "a store, tables, or file.py:name", required=True)
    parser.add_argument(
        "--new_data", action="store_true", help="let the run go on over other data than it had"
    )
    parser.add_argument(
        "--rounds",
        required=True,
        type=flags.non_negative_int,
        metavar="N",
        help="the total, counting rounds that --out already has",
    )
    parser.add_argument("--out", required=True, metavar="RUN", help="the run's folder")
    _add_count(
        parser, "--clients_per_round", "the cohort's size (default: all, or a private aggregator's)"
    )
    parser.add_argument(
        "--seed",
        type=flags.non_negative_int,
        help="fixes cohorts, shuffles, dropout and a PROGRAM's first weights; never privacy noise",
    )
    parser.add_argument(
        "--initial_state", metavar="RUN", help="start from another run's last state, or its model"
    )
    parser.add_argument(
        "--max_failed_fraction",
        type=flags.fraction,
        default=0.0,
        metavar="F",
        help="the share of a cohort that may fail and be left out (default: 0)",
    )
    parser.add_argument("--tensorboard", action="store_true", help="also write RUN/tensorboard")
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object on stdout, and nothing else"
    )

    evaluation = parser.add_argument_group("evaluation")
    evaluation.add_argument(
        "--holdout",
        type=flags.fraction,
        metavar="F",
        help="keep this share of the clients out of training, and evaluate on them",
    )
    data_flags.add_source(evaluation, "--eval_data", "other clients to evaluate on")
    evaluation.add_argument(
        "--eval", metavar="PROGRAM", help="evaluates the model (default: a learning process's own)"
    )
    _add_count(evaluation, "--eval_every", "evaluate every Nth round, and the last (default: 1)")

    privacy = parser.add_argument_group("privacy")
    privacy.add_argument(
        "--delta", type=flags.fraction, help="the delta for a private run's epsilon (default: 1e-5)"
    )
    privacy.add_argument(
        "--max_epsilon", type=float, metavar="E", help="stop before the round that would pass E"
    )
    privacy.add_argument(
        "--public_initial_state",
        action="store_true",
        help="the run of --initial_state trained on public data, so it has spent nothing",
    )

    keeping = parser.add_argument_group("checkpoints")
    _add_count(keeping, "--keep_checkpoints", "keep the newest N, and the best (default: all)")
    _add_count(keeping, "--keep_every", "keep every Nth, beside the newest")
    keeping.add_argument(
        "--take_over", action="store_true", help="take the run from a launch that still holds it"
    )

    data_flags.add_flags(parser)
    runner_flags.add_flags(parser)
    tuning = parser.add_argument_group("tuning")
    _add_count(tuning, "--rounds_per_job", "rounds in one Beam job (default: by runner)")
    _add_count(tuning, "--shards", "the most tasks in a round (default: by workers and rows)")
    xla_flag.add_flag(tuning)
    grappler_flags.add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    """Runs the rounds, writes the report and prints a summary."""
    try:
        with stdout.diverted() if args.json else contextlib.nullcontext():
            run = _run_and_report(args)
    except BaseException as error:
        _ignore_stops()  # A scheduler may signal again, and is still owed its object.
        if args.json:
            _print_result(args.out, args.rounds, error)
        if isinstance(error, KeyboardInterrupt):
            raise errors.RunError(_how_to_go_on(args.out)) from None
        raise
    _ignore_stops()
    if args.json:
        target = args.rounds if run is None else min(args.rounds, run.rounds)  # By the budget.
        _print_result(args.out, target, dry_run=run is None)
    return 0


def on_bad_flags(words: Sequence[str], error: errors.InputError) -> None:
    """Prints the object of `--json` even for a command line that cannot be read."""
    if {"--json", "--json=true", "--json=1"} & {word.lower() for word in words}:
        _print_result(None, None, error)


def _run_and_report(args: argparse.Namespace) -> Any:
    if args.eval_every is not None and args.holdout is None and args.eval_data is None:
        raise errors.InputError("--eval_every needs clients to evaluate: --holdout or --eval_data.")
    args.eval_every = args.eval_every or 1
    try:
        run = _run(args)
    except errors.RunError:
        from tfbackend.runs import reader

        # The page shows what went wrong, and an older one would say that the run has finished.
        with contextlib.suppress(OSError, errors.InputError):
            if (failed := reader.load_run(args.out)).rounds:
                _write_report(failed)
        raise
    if run is not None:
        from tfbackend.tools import progress

        progress.print_summary(run, has_model=_write_report(run)["has_model"])
    return run


def _write_report(run: Any) -> dict[str, Any]:
    """Returns the facts of the run's package."""
    from tfbackend.runs import description
    from tfbackend.tools import report

    package = description.of_package(run)
    report.write_report(run, package)
    return package


def _print_result(
    out: str | None, target: int | None, error: BaseException | None = None, dry_run: bool = False
) -> None:
    """The run's facts, with this launch's status: one that is refused leaves the run's as it is."""
    from tfbackend.runs import reader
    from tfbackend.runs.experiment import launches
    from tfbackend.tools import run_facts

    is_stopped = dry_run or isinstance(error, KeyboardInterrupt)
    cause = None if error is None or is_stopped else launches.error_text(error)
    status = launches.STOPPED if is_stopped else launches.FAILED if error else launches.FINISHED
    facts: dict[str, Any] = {"kind": "run", "path": out, "rounds": 0, "last_round": None}
    if out and not dry_run:
        with contextlib.suppress(Exception):  # The folder may be what is wrong.
            facts = run_facts.of(reader.load_run(out))
    stdout.print_object(facts | {"status": status, "target_rounds": target, "error": cause})


def _add_count(parser: Any, flag: str, description: str) -> None:
    parser.add_argument(flag, type=flags.positive_int, metavar="N", help=description)


def _run(args: argparse.Namespace) -> Any:
    if not args.rounds and args.initial_state is None:
        raise errors.InputError("--rounds must be 1 or more, unless there is --initial_state.")
    data_options = data_flags.options(args)
    pipeline_options = runner_flags.pipeline_options(args)
    config = grappler_flags.config(args)
    if config is not None and not programs.is_spec(args.program):
        raise errors.InputError(
            "A package's graphs are already optimised. Give the Grappler flags to "
            "`tfbackend package`, or run the PROGRAM itself."
        )
    settings = set_flag.settings(args)
    named = [args.program] if args.eval is None else [args.program, args.eval]
    data = [*args.data, *(args.eval_data or ())]
    if args.seed is not None and any(map(programs.is_spec, named + data)):
        _seed_users_code(args.seed)
    loader = programs.Loader(settings, named, data)
    package = loader.package(args.program, config)
    evaluation = None if args.eval is None else loader.package(args.eval, config)

    from tfbackend.runs import driver

    with _showing_progress(args) as show:
        return driver.run_rounds(
            package,
            loader.data(args.data),
            args.rounds,
            args.out,
            evaluation=evaluation,
            eval_data=args.eval_data and loader.data(args.eval_data),
            pipeline_options=pipeline_options,
            xla=xla_flag.setting(args),
            on_round=show,
            **{name: getattr(args, name) for name in _PASSED_ON},
            **data_options.to_json(),
        )


def _seed_users_code(seed: int) -> None:
    import keras

    keras.utils.set_random_seed(seed % 2**32)  # Python's and NumPy's generators too.


@contextlib.contextmanager
def _showing_progress(args: argparse.Namespace) -> Iterator[Callable[[dict[str, Any]], None]]:
    from tfbackend.runs.experiment import status
    from tfbackend.tools import progress, tensorboard

    displays: list[Any] = []
    with contextlib.ExitStack() as stack:

        def show(record: dict[str, Any]) -> None:
            waits.refresh()  # Any compilation that this round began is over.
            if not displays:  # Only now is it known where a resumed run goes on from.
                last = status.of(args.out).target_rounds  # A budget may allow fewer than --rounds.
                bar = progress.Progress(last or args.rounds, done=record["round"] - 1)
                displays.append(stack.enter_context(bar))
                if args.tensorboard:
                    displays.append(tensorboard.ScalarWriter(args.out))
            for display in displays:
                display.update(record)

        yield show


def _ignore_stops() -> None:
    """Holds until the command ends, when `main` puts the handlers back."""
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)


def _how_to_go_on(out: str) -> str:
    from tfbackend.runs import reader

    done = reader.load_run(out).rounds if reader.is_run(out) else 0
    if not done:
        return "Stopped before the first round ended. Run the same command to start again."
    return f"Stopped. {out} is saved up to round {done}. Run the same command to resume."
