"""The flag that gives keyword arguments to a PROGRAM's function."""

from __future__ import annotations

import argparse
import ast
import warnings
from typing import Any

from tfbackend import errors


def add_flag(parser: argparse._ActionsContainer) -> None:
    """Declares the flag, in a parser or in one of its groups."""
    parser.add_argument(
        "--set",
        action="append",
        type=_setting,
        metavar="NAME=VALUE",
        help="a keyword argument for the PROGRAM's function: a Python literal, or else text; "
        "may be repeated",
    )


def settings(args: argparse.Namespace) -> dict[str, Any]:
    """The values by name."""
    found: dict[str, Any] = {}
    for name, value in args.set or ():
        if found.setdefault(name, value) != value:
            raise errors.InputError(
                f"--set gives {name} twice, as {found[name]!r} and as {value!r}. Give it once. "
                "To try both, start a run for each."
            )
    return found


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip().isidentifier()):
        raise argparse.ArgumentTypeError(
            f"expected NAME=VALUE, such as learning_rate=0.1, but got {text!r}"
        )
    return name.strip(), _value(value)


def _value(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # About text such as `1if` or `'\\d'`.
            ast.literal_eval(f"[{text}]")  # Fails for `1#2`, whose end would pass for a comment.
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
