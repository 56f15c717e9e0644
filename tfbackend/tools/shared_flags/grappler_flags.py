"""The flags that control Grappler, shared by the commands that compile a program."""

from __future__ import annotations

import argparse
from typing import Any

from tfbackend import errors, storage


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Declares the flags."""
    group = parser.add_argument_group("Grappler")
    group.add_argument(
        "--grappler_config",
        metavar="FILE",
        help="a text-format ConfigProto, merged over the defaults",
    )
    group.add_argument(
        "--disable_meta_optimizer",
        action="store_true",
        help="bypass Grappler, now and at run time, where XLA is then off too",
    )


def config(args: argparse.Namespace) -> Any:
    """The user's `ConfigProto`, or None if neither flag is given."""
    if args.grappler_config is None and not args.disable_meta_optimizer:
        return None
    path = args.grappler_config
    if path is not None and not storage.is_file(path):
        raise errors.InputError(f"There is no file {path}, which --grappler_config names.")

    from tfbackend.graphs import grappler

    try:
        text = "" if path is None else storage.read_bytes(path).decode("utf-8-sig")
        user_config = grappler.parse_config(text)
        grappler.merged_config(user_config)
    except ValueError as error:
        raise errors.InputError(f"Cannot use --grappler_config {path}: {error}") from None
    if args.disable_meta_optimizer:
        user_config.graph_options.rewrite_options.disable_meta_optimizer = True
    return user_config
