"""Which runner was asked for. This module imports no Beam, so that inline runs need none."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any

INLINE = "inline"
EMBEDDED = "FnApiRunner"

# Names the experiment by which a user vouches that workers mount this machine's paths.
SHARED_FILESYSTEM = "tfbackend_shared_filesystem"

# Beam's `PipelineOptions`, a list of its flags, or None for the embedded runner.
Options = Any


def is_inline(options: Options) -> bool:
    """Whether the work is to run in this process, with no Beam."""
    if options is None:
        return False
    if isinstance(options, Sequence):
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--runner", nargs="?")
        name = parser.parse_known_args(list(options))[0].runner
    else:
        name = options.get_all_options(drop_default=True).get("runner")
    return isinstance(name, str) and name.lower() == INLINE
