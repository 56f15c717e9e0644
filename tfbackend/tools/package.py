"""Compile a program to a package, which holds TensorFlow graphs and no Python.

PROGRAM is file.py:name or module:name: an iterative or learning process, a
computation over client data alone, or a function that returns one.

Example:
  tfbackend package program.py:process --out package
  tfbackend package program.py:process --set learning_rate=0.1 --out package
  tfbackend package --initialize initialize.pb --next next.pb --out package
"""

from __future__ import annotations

import argparse
import shlex
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage
from tfbackend.mapreduce import package_files
from tfbackend.tools import programs, wording
from tfbackend.tools.shared_flags import grappler_flags, set_flag

if TYPE_CHECKING:
    from tfbackend.language.computation import Computation
    from tfbackend.mapreduce.package import Package


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", metavar="PROGRAM", nargs="?", help="the program to compile")
    parser.add_argument("--out", metavar="PACKAGE", required=True, help="the folder to write")
    set_flag.add_flag(parser)
    group = parser.add_argument_group("in place of PROGRAM, Computation protos from TFF or from us")
    group.add_argument("--initialize", metavar="FILE", help="the initial state, if there is one")
    group.add_argument("--next", metavar="FILE", help="the round")
    grappler_flags.add_flags(parser)


def execute(args: argparse.Namespace) -> int:
    if (args.program is None) == (args.next is None) or (args.program and args.initialize):
        raise errors.InputError(
            "Give either a PROGRAM, such as program.py:process, or --initialize and --next."
        )
    if args.program is None and args.set:
        raise errors.InputError("--set is for a PROGRAM's function. Protos are built already.")
    if args.program is not None and storage.is_folder(args.program):
        raise errors.InputError(f"{args.program} is a folder. Write PROGRAM as file.py:name.")
    package_files.FOLDER.check_replaceable(args.out)
    config = grappler_flags.config(args)
    if args.program is None:
        package, origin = _from_protos(args.initialize, args.next, config), None
    else:
        loader = programs.Loader(set_flag.settings(args), [args.program])
        built = loader.compile(args.program, config)
        package, origin = built.value, built.origin
    package.save(args.out)
    if origin is not None and (origin.settings or origin.defaults):
        origin.write(args.out)

    stages = wording.count(len(package.staged.stages), "stage")
    size = sum(storage.file_sizes(args.out).values())
    print(f"Wrote {args.out}: {stages}, {wording.count(size, 'byte')}.")
    print(f"Next: tfbackend describe {shlex.quote(args.out)}")
    return 0


def _from_protos(initialize_path: str | None, next_path: str, config: Any) -> Package:
    from tfbackend.mapreduce.package import Package
    from tfbackend.templates.iterative import IterativeProcess

    program: Any = _read_computation("--next", next_path)
    initialize = initialize_path and _read_computation("--initialize", initialize_path)
    try:
        if initialize:
            program = IterativeProcess(initialize, program)
        return Package.from_process(program, config)
    except (TypeError, ValueError) as error:
        hint = "" if initialize else "\nA round that has a state needs --initialize too."
        raise errors.InputError(f"Cannot package {next_path}: {error}{hint}") from None


def _read_computation(flag: str, path: str) -> Computation:
    if not storage.is_file(path):
        raise errors.InputError(f"There is no file {path}, which {flag} names.")

    from tfbackend.language import computation, serialization

    try:
        return computation.deserialize_computation(serialization.parse(storage.read_bytes(path)))
    except (TypeError, ValueError, NotImplementedError) as error:
        raise errors.InputError(
            f"{path} is not a serialized computation: {error}\nWrite it with "
            "`tff.framework.serialize_computation(computation).SerializeToString()`."
        ) from None
