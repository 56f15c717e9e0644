"""Check that a program gives one answer, however it is optimised, grouped and run.

Sample clients go through the reference executor, the optimised graphs under several
groupings and orders, and Beam. The exit status is 1 if any two disagree.

Example:
  tfbackend verify program.py:process --data events.csv --client_column user
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tfbackend import errors, storage
from tfbackend.tools import flags, programs, wording
from tfbackend.tools.shared_flags import data_flags, grappler_flags, set_flag, xla_flag

if TYPE_CHECKING:
    from tfbackend.verify.verify import Verification

_MAX_LEAVES_SHOWN = 6


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", metavar="PROGRAM", help="file.py:name or module:name")
    set_flag.add_flag(parser)
    data_flags.add_source(parser, "--data", "a store, tables, or file.py:name", required=True)
    parser.add_argument(
        "--clients_per_round",
        type=flags.positive_int,
        default=8,
        metavar="N",
        help="the most clients in a round (default: %(default)s)",
    )
    parser.add_argument(
        "--rounds",
        type=flags.positive_int,
        default=2,
        metavar="N",
        help="how many rounds to compare (default: %(default)s)",
    )
    parser.add_argument(
        "--seed",
        type=flags.non_negative_int,
        default=0,
        help="fixes the clients, their groupings and their random draws (default: %(default)s)",
    )
    xla_flag.add_flag(parser)
    data_flags.add_flags(parser)
    grappler_flags.add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    if storage.is_folder(args.program):
        raise errors.InputError(
            f"{args.program} is a folder. `verify` compares compiled graphs with the program that "
            "they came from, so give it the program, as file.py:name."
        )
    options, config = data_flags.options(args), grappler_flags.config(args)
    loader = programs.Loader(set_flag.settings(args), [args.program], args.data)
    program, data = loader.program(args.program).value, loader.data(args.data).value

    from tfbackend.mapreduce.package import Package
    from tfbackend.rounds import arguments
    from tfbackend.verify import verify

    arguments.check_one_store(data=data)
    try:
        package = Package.from_process(program, config)
    except (TypeError, ValueError) as error:
        raise errors.InputError(f"Cannot verify {args.program}: {error}") from error
    sample = (args.clients_per_round, args.rounds, args.seed)
    found = verify.verify_package(package, program, data, options, *sample, xla_flag.setting(args))
    print(_format(found))
    return 0 if found else 1


def _format(found: Verification) -> str:
    if found.disagreement is not None:
        when = f"In round {found.rounds}, " if found.rounds else ""
        return "\n".join(map(wording.printable, f"{when}{found.disagreement}".split("\n")))
    sample = f"{wording.count(found.rounds, 'round')} of {wording.count(found.clients, 'client')}"
    lines = [
        f"Verified on {sample}: the reference executor, the optimised graphs under several "
        "groupings and orders, the kernel and Beam agree."
    ]
    if found.random_at_clients:
        lines.append(
            "Random at the clients, so compared between the kernel and Beam under one seed: "
            + _some(found.random_at_clients, found)
        )
    if found.random_at_server:
        lines.append(
            "Random at the server, so compared only up to the draw: "
            + _some(found.random_at_server, found)
        )
    if found.clients < 3:
        lines.append("With fewer than 3 clients, a `merge` that depends on grouping may not show.")
    return "\n".join(lines)


def _some(paths: Sequence[str], found: Verification) -> str:
    shown = ", ".join(paths[:_MAX_LEAVES_SHOWN]) + ", ..." * (len(paths) > _MAX_LEAVES_SHOWN)
    return (
        f"{wording.printable(shown)} ({len(paths)} of {wording.count(len(found.leaves), 'value')})"
    )
