"""The flag that overrides the choice of XLA, shared by the commands that run client work."""

from __future__ import annotations

import argparse

_SETTINGS = {"auto": None, "on": True, "off": False}


def add_flag(parser: argparse._ActionsContainer) -> None:
    """Declares the flag, in a parser or in one of its groups."""
    parser.add_argument(
        "--xla",
        choices=_SETTINGS,
        default="auto",
        help="compile client work with XLA (default: auto)",
    )


def setting(args: argparse.Namespace) -> bool | None:
    """Whether to use XLA; None leaves it to the kernel."""
    return _SETTINGS[args.xla]
