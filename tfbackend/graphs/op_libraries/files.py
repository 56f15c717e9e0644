"""Finds the shared libraries that define ops, without loading any.

They come from three places, and never from a path that a package gives: the user's environment
variable, the wheel that a launcher made for this worker, and installed distributions.
"""

from __future__ import annotations

import dataclasses
import functools
import mmap
import os
import pathlib
import re
from collections.abc import Collection, Iterable, Iterator
from importlib import metadata

import psutil

VARIABLE = "TFBACKEND_OP_LIBRARIES"
SENT = pathlib.Path(__file__).with_name("sent")  # It exists only in a wheel for workers.

_SHARED_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dylib)")
_ON_TENSORFLOW = re.compile(r"tensorflow|tf[-_]nightly", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class OpLibrary:
    """What a package records of a library.

    Attributes:
        ops: Those of its ops that the package uses.
        file: The file's name, with no folder.
        distribution: What pip installed it with; empty for a file of the user's own.
        version: That distribution's version.
    """

    ops: tuple[str, ...]
    file: str
    distribution: str = ""
    version: str = ""

    @property
    def requirement(self) -> str:
        return f"{self.distribution}=={self.version}"


# The libraries that this process's packages need, by path. Its workers need them too.
in_use: dict[str, OpLibrary] = {}


def loaded() -> list[str]:
    """The shared libraries in this process. macOS does not list them."""
    process = psutil.Process()
    maps = process.memory_maps() if hasattr(process, "memory_maps") else []
    return sorted(each.path for each in maps if _SHARED_LIBRARY.fullmatch(each.path))


def given() -> list[str]:
    """The files that the user, or the process that started this one, has named."""
    named = [path for path in os.environ.get(VARIABLE, "").split(os.pathsep) if path]
    return [*named, *map(str, sorted(SENT.glob("*/*")))]


def installed(also: Collection[str] = ()) -> Iterator[tuple[str, metadata.Distribution]]:
    """The shared libraries of distributions that require TensorFlow, and of those in `also`."""
    for distribution in metadata.distributions():
        if distribution.name in also or any(map(_ON_TENSORFLOW.match, distribution.requires or ())):
            yield from ((path, distribution) for path in _libraries_of(distribution))


def defined_in(path: str, ops: Iterable[str]) -> list[str]:
    """Those of the ops that a file names, if it is built on TensorFlow."""
    if not _is_built_on_tensorflow(path):
        return []
    return sorted(op for op in ops if _holds(path, op.encode() + b"\0"))


def use(path: str, ops: Iterable[str]) -> OpLibrary:
    """Notes that a package needs these ops of a loaded library, and says where it came from."""
    if path not in in_use:
        source = _distribution_of(path)
        origin = (source.name, source.version) if source else ()
        in_use[path] = OpLibrary((), os.path.basename(path), *origin)
        if source is None and path not in map(os.path.realpath, given()):
            # Workers on this machine inherit the environment.
            os.environ[VARIABLE] = os.pathsep.join(filter(None, [os.environ.get(VARIABLE), path]))
    return dataclasses.replace(in_use[path], ops=tuple(ops))


def _distribution_of(path: str) -> metadata.Distribution | None:
    for distribution in metadata.distributions():
        is_listed = os.path.basename(path) in (distribution.read_text("RECORD") or "")
        if is_listed and path in map(os.path.realpath, _libraries_of(distribution)):
            return distribution
    return None


def _libraries_of(distribution: metadata.Distribution) -> list[str]:
    """Links stay: TensorFlow gives no ops to an import that loads a file again by another path."""
    files = (file for file in distribution.files or () if _SHARED_LIBRARY.fullmatch(file.name))
    return [str(file.locate()) for file in files]


@functools.cache
def _is_built_on_tensorflow(path: str) -> bool:
    return _holds(path, b"libtensorflow_framework")


def _holds(path: str, text: bytes) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.find(text) >= 0
    except (OSError, ValueError):  # It is gone, or empty.
        return False
