"""What a worker process loads once and keeps: packages, their graphs, and stores' indexes."""

from __future__ import annotations

import collections
import dataclasses
import threading
import uuid
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from tfbackend.data.manifest import Manifest
from tfbackend.data.options import DataOptions
from tfbackend.data.shards import ShardReader
from tfbackend.data.store import ClientStore
from tfbackend.mapreduce.package import Package
from tfbackend.mapreduce.row_predictions import RowPredictor
from tfbackend.rounds.values import Leaves
from tfbackend.runtime import staged_runner
from tfbackend.runtime.server_function import ServerFunction

_T = TypeVar("_T")

# A run with evaluation holds nine entries. Older ones go, so that a notebook does not grow.
_MAX_ENTRIES = 36
_loaded: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.RLock()


@dataclasses.dataclass(frozen=True)
class PackageRef:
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
    def of(cls, package: Package, path: str, xla: bool | None) -> PackageRef:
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


@dataclasses.dataclass(eq=False)
class StoreRef:
    """One partitioning of a store, and the options by which its rows become clients' values.

    Attributes:
        path: The store's folder.
        options: How its rows are read.
        rows_folder: Tells these rows from any that are written to `path` later. If it is not given,
            the first `reader` sets it, so call that before workers are sent the reference.
    """

    path: str
    options: DataOptions
    rows_folder: str | None = None

    def reader(self, program: PackageRef) -> ShardReader:
        """Opens the store for a program.

        Raises `InputError` if it does not fit, and `RunError` if it has been partitioned again.
        """
        if self.rows_folder is None:
            self.rows_folder = Manifest.read(self.path).folder
        package, place = program.package, (self.path, self.rows_folder)
        return _once(
            ("reader", place, self.options, package.fingerprint),
            lambda: ShardReader(ClientStore.open(*place), package.client_type, self.options),
        )


def initial_state(package: Package) -> Leaves:
    """Runs a package's state initialization. The graph is not kept, as it may hold a model."""
    if package.initialize is None:
        return []
    return ServerFunction(package.initialize, package.grappler_config)([])


def run_graph(package: Package, role: str, arguments: Leaves) -> Leaves:
    """Runs one of a package's graphs at the server, and keeps it loaded."""
    graph, config = package.contents.graphs[role], package.grappler_config
    return _once(("graph", package, role), lambda: ServerFunction(graph, config))(arguments)


def row_predictor(package: Package) -> RowPredictor:
    """Returns a package's predictor, and keeps it loaded."""
    return _once(("predictor", package), lambda: RowPredictor(package))


def _once(key: Hashable, load: Callable[[], _T]) -> _T:
    with _lock:
        if key not in _loaded:
            _loaded[key] = load()
        _loaded.move_to_end(key)
        value = _loaded[key]
        while len(_loaded) > _MAX_ENTRIES:
            _loaded.popitem(last=False)
        return value
