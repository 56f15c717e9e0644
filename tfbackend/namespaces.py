"""Makes a module a public namespace: it lists its names, and explains a name that we lack."""

from __future__ import annotations

import difflib
import importlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any


def publish(namespace: str, submodules: str = "", lazy: Mapping[str, str] | None = None) -> None:
    """Gives a module its `__all__`, `__dir__` and `__getattr__`. Call it at the module's end.

    All that the module has imported is public, but for modules and names that start with `_`.
    Import each as `name as name`, which tells type checkers the same.

    Args:
        namespace: The module's name.
        submodules: The names of its public submodules, with spaces between them.
        lazy: For each module that is slow to import, the names to take from it on first use.
    """
    scope = vars(sys.modules[namespace])
    sources = {name: module for module, names in (lazy or {}).items() for name in names.split()}
    imported = [
        name
        for name, value in scope.items()
        if not (name.startswith("_") or name == "TYPE_CHECKING" or inspect.ismodule(value))
    ]
    public = sorted({*imported, *sources, *submodules.split()})

    def load(name: str) -> Any:
        if name in sources:
            return scope.setdefault(name, getattr(importlib.import_module(sources[name]), name))
        if name in public:
            return importlib.import_module(f"{namespace}.{name}")
        if name.startswith("_"):  # Tools probe for these all the time.
            raise AttributeError(f"module {namespace!r} has no attribute {name!r}")
        nearest = difflib.get_close_matches(name, public, n=1, cutoff=0.8)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise AttributeError(
            f"{namespace} has no {name!r}.{hint} If that is a TensorFlow Federated (TFF) name, "
            "tfbackend does not provide it: docs/porting.md lists what is missing and what to "
            "use instead."
        )

    dunders = [name for name in scope if name.startswith("__")]
    scope.update(__all__=public, __getattr__=load, __dir__=lambda: public + dunders)
