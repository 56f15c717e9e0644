"""Which runner was asked for. This module imports no Beam, so that inline runs need none."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from tfbackend import errors

INLINE = "inline"
EMBEDDED = "FnApiRunner"

# Names the experiment by which a user vouches that workers mount this machine's paths.
SHARED_FILESYSTEM = "tfbackend_shared_filesystem"

# Beam's `PipelineOptions`, a list of its flags, or None for the embedded runner.
Options = Any

_S3_ADVICE = "Set AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_STORAGE_ADVICE = {
    "--s3_": _S3_ADVICE,
    "--aws_": _S3_ADVICE,
    "--hdfs_": "Write paths as hdfs://HOST:PORT/PATH, and set HADOOP_USER_NAME",
}


def refuse_storage_flags(flags: Iterable[str]) -> None:
    """Raises `InputError` for a flag of Beam's filesystems, through which none of our files go."""
    for flag in flags:
        for prefix, advice in _STORAGE_ADVICE.items():
            if flag.startswith(prefix):
                raise errors.InputError(  # With no value, which may be a secret.
                    f"{flag.partition('=')[0]} would have no effect: tfbackend does not use Beam's "
                    f"filesystems. {advice} as needed, here and for the workers."
                )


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
