"""Keeps what native libraries log, past Python's `logging`, off the stderr of our own processes."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib import machinery
from types import ModuleType

_LEVEL_VARIABLE = "TF_CPP_MIN_LOG_LEVEL"
_HIDDEN_SEVERITIES = {"1": b"I", "2": b"IW", "3": b"IWE"}
_PREAMBLE = rb"WARNING: All log messages before absl::InitializeLog\(\)"
_STDERR = 2


def quieten() -> None:
    """Hides start-up noise, unless the user has asked for it. Call it before importing TensorFlow.

    TensorFlow logs while it loads, before it reads its own level, so we apply the level to the
    import. That happens whenever the import does: a user's program may set variables first.
    """
    os.environ.setdefault(_LEVEL_VARIABLE, "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    sys.meta_path.insert(0, _TensorFlowFinder())


class _TensorFlowFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        severities = _HIDDEN_SEVERITIES.get(os.environ.get(_LEVEL_VARIABLE, ""))
        if name != "tensorflow" or severities is None or sys.stderr is None:
            return None
        spec = machinery.PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, machinery.SourceFileLoader):
            return None
        spec.loader = _QuietLoader(name, spec.loader.path, severities)
        return spec


class _QuietLoader(machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, severities: bytes) -> None:
        super().__init__(name, path)
        self._noise = re.compile(rb"%b|[%b]\d{4} \d\d:" % (_PREAMBLE, severities))

    def exec_module(self, module: ModuleType) -> None:
        with _stderr_without(self._noise):
            super().exec_module(module)


@contextlib.contextmanager
def _stderr_without(noise: re.Pattern[bytes]) -> Iterator[None]:
    """Holds back all that the process writes to stderr, then passes on the other lines."""
    with tempfile.TemporaryFile() as held, open(os.dup(_STDERR), "wb") as original:
        os.dup2(held.fileno(), _STDERR)
        try:
            yield
        finally:
            os.dup2(original.fileno(), _STDERR)
            held.seek(0)
            original.writelines(line for line in held if not noise.match(line))
