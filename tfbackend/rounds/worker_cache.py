"""What a worker process loads once and keeps: packages, their graphs, and stores' indexes."""

from __future__ import annotations

import collections
import dataclasses
import threading
import uuid
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from tfbackend.data.options import DataOptions
from tfbackend.data.shards import ShardReader
from tfbackend.language import types
from tfbackend.mapreduce.package import Package
from tfbackend.runtime import packing, staged_runner

Leaves = list[np.ndarray]
_T = TypeVar("_T")

# A run with evaluation holds six entries. Older ones go, so that a notebook does not grow.
_MAX_ENTRIES = 24
_loaded: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.RLock()


@dataclasses.dataclass(frozen=True)
class Program:
    """A saved package, as steps refer to it: a pipeline holds its path, never its graphs.

    Attributes:
        path: The package's folder.
        xla: Whether to use XLA. None decides from the graphs.
        token: Tells this package from whatever is saved at the same path later.
    """

    path: str
    xla: bool | None
    token: str

    @classmethod
    def of(cls, package: Package, path: str, xla: bool | None) -> Program:
        """Refers to `package`, which is saved at `path`. This process will not read it again."""
        program = cls(path, xla, uuid.uuid4().hex)
        _once(("package", program), lambda: package)
        return program

    @property
    def package(self) -> Package:
        return _once(("package", self), lambda: Package.load(self.path))

    @property
    def runner(self) -> staged_runner.StagedRunner:
        package = self.package
        return _once(
            ("runner", package.fingerprint, self.xla),
            lambda: staged_runner.StagedRunner(package.staged, self.xla),
        )


@dataclasses.dataclass(frozen=True)
class StoredClients:
    """A store, with the options by which its rows become a program's client values."""

    path: str
    options: DataOptions

    def reader(self, program: Program) -> ShardReader:
        """Raises `InputError` if the store does not fit the program."""
        return _once(
            ("reader", self, program),
            lambda: ShardReader(self.path, program.package.client_type, self.options),
        )


def initial_state(package: Package) -> Leaves:
    """Runs a package's state initialization."""
    if package.initialize is None:
        return []
    return staged_runner.run_local(package.initialize, [], package.grappler_config)


def to_value(tensors: Leaves, value_type: types.Type | None) -> Any:
    """The Python value with those leaves. A program with no state has the type and value None."""
    return None if value_type is None else packing.unpack_value(tensors, value_type)


def to_leaves(value: Any, value_type: types.Type | None) -> Leaves:
    """The inverse of `to_value`. A value that does not fit is refused, with its path."""
    return [] if value_type is None else packing.pack_value(value, value_type)


def _once(key: Hashable, load: Callable[[], _T]) -> _T:
    with _lock:
        if key not in _loaded:
            _loaded[key] = load()
        _loaded.move_to_end(key)
        value = _loaded[key]
        while len(_loaded) > _MAX_ENTRIES:
            _loaded.popitem(last=False)
        return value
