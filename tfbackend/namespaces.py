"""What the public namespaces share: lazy names, and a helpful error for a name we lack."""

from __future__ import annotations

import difflib
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

Exports = Mapping[str, tuple[str, str]]
"""For each public name, the module that defines it and its name there."""


def missing_name(namespace: str) -> Callable[[str], NoReturn]:
    """A module `__getattr__` that points to the porting page."""

    def missing(name: str) -> NoReturn:
        if name.startswith("_"):  # Tools probe for these all the time.
            raise AttributeError(f"module {namespace!r} has no attribute {name!r}")
        offered = getattr(sys.modules[namespace], "__all__", ())
        nearest = difflib.get_close_matches(name, offered, n=1, cutoff=0.8)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise AttributeError(
            f"{namespace} has no {name!r}.{hint} If that is a TensorFlow Federated (TFF) name, "
            "tfbackend does not provide it: docs/porting.md lists what is missing and what to "
            "use instead."
        )

    return missing


def exports(names_by_module: Mapping[str, str]) -> Exports:
    """Reads a table of module to names, in which `public=own` renames one."""
    return {
        name.partition("=")[0]: (module, name.rpartition("=")[2])
        for module, names in names_by_module.items()
        for name in names.split()
    }


def lazy_names(namespace: str, names: Exports) -> Callable[[str], Any]:
    """A module `__getattr__` that imports `names` on first use, and else is `missing_name`.

    A name whose module is the namespace itself is one of its submodules.
    """
    missing = missing_name(namespace)

    def load(name: str) -> Any:
        if name not in names:
            missing(name)
        module, own_name = names[name]
        if module == namespace:
            return importlib.import_module(f"{namespace}.{own_name}")
        value = getattr(importlib.import_module(module), own_name)
        setattr(sys.modules[namespace], name, value)
        return value

    return load
