"""Announces the import of a large library, and keeps the garbage collector off what it makes.

TensorFlow, Keras and Beam make a million objects that last as long as the process. Left alone, the
collector walks them again and again: as they load, as graphs are built, and for seconds at exit.
"""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from importlib import machinery
from types import ModuleType

from tfbackend import waits

_ACTIVITIES = {
    "tensorflow": "Loading TensorFlow",
    "keras": "Loading TensorFlow and Keras",
    "apache_beam": "Loading Beam",
}


def watch() -> None:
    """Applies to later imports, whenever they come: a user's program may set variables first."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def __init__(self) -> None:
        self._is_loading = False
        self._seen: set[str] = set()
        self._other_modules: list[ModuleType] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        if name not in _ACTIVITIES or self._is_loading:
            return None
        others = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in others)), None)
        if spec is not None and isinstance(loader := spec.loader, machinery.SourceFileLoader):
            loader.exec_module = self._loading(name)(loader.exec_module)  # type: ignore[method-assign]
        return spec

    @contextlib.contextmanager
    def _loading(self, library: str) -> Iterator[None]:
        # The user's modules are frozen too. At exit Python empties each module that something
        # still holds, so this hold is what closes the files that they left open.
        modules = dict(sys.modules)
        self._other_modules += [modules[name] for name in modules.keys() - self._seen - {library}]
        if library == "apache_beam" and "keras" in modules:
            from tfbackend.graphs import keras_seeds

            keras_seeds.find_generators()  # Or a layer that is made already would lose its seed.
        was_enabled, self._is_loading = gc.isenabled(), True
        gc.disable()
        try:
            with waits.on(_ACTIVITIES[library]):
                yield
            gc.freeze()
        finally:
            self._seen.update(sys.modules)
            self._is_loading = False
            if was_enabled:
                gc.enable()
