"""Paths as text: local ones, and those with a scheme. Nothing here opens a file."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from tfbackend import errors

Path = str | os.PathLike[str]

_SCHEMES = ("s3", "gs", "hdfs")
# `pathlib` makes one slash of a scheme's two, and the result must not pass for a local folder.
_SCHEME = re.compile(rf"[A-Za-z][A-Za-z0-9+.-]+://|(?:{'|'.join(_SCHEMES)}):/")


class FileStat(NamedTuple):
    """A file's length in bytes, and when it was last written, in seconds since the epoch."""

    size: int
    modified: float


class Address(NamedTuple):
    """The parts of `scheme://bucket/key`. In HDFS, `bucket` is the name node, and may be empty."""

    scheme: str
    bucket: str
    key: str

    @classmethod
    def of(cls, path: Path) -> Address:
        """Splits a path that is not local. Raises `InputError` if it cannot be used."""
        text = os.fspath(path)
        scheme, separator, rest = text.partition("://")
        bucket, _, key = rest.rstrip("/").partition("/")
        if not separator:
            problem = "it needs two slashes after its scheme. In Python, give it as a str"
        elif scheme not in _SCHEMES:
            problem = f"{scheme}:// is not supported. Use s3://, gs://, hdfs:// or a local path"
        elif not bucket and (scheme != "hdfs" or not key):
            problem = f"it names no bucket. Write {scheme}://BUCKET/FOLDER"
        elif key and {"", ".", ".."} & set(key.split("/")):
            problem = "it has an empty name, `.` or `..` between two slashes. Leave that out"
        else:
            return cls(scheme, bucket, key)
        raise errors.InputError(f"The path {text} cannot be used: {problem}.")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")


def is_local(path: Path) -> bool:
    """Whether the path has no scheme, such as `gs://`."""
    return not _SCHEME.match(os.fspath(path))


def absolute(path: Path) -> str:
    """The path in a form that holds in any working directory, with no trailing separator."""
    return os.path.abspath(path) if is_local(path) else str(Address.of(path))


def resolved(path: Path) -> str:
    """The absolute path, with any links followed."""
    return os.path.realpath(path) if is_local(path) else absolute(path)


def join(base: Path, *names: str) -> str:
    """The path of `names` under `base`. A name may itself hold `/`."""
    return os.path.join(base, *names) if is_local(base) else "/".join([absolute(base), *names])


def basename(path: Path) -> str:
    """The last name in the path."""
    return os.path.basename(absolute(path))
