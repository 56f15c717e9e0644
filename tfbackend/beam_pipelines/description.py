"""The facts about a package, a store or a run, whichever a folder holds."""

from __future__ import annotations

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage
from tfbackend.beam_pipelines import runs
from tfbackend.data import manifest
from tfbackend.mapreduce import package_files

if TYPE_CHECKING:
    from tfbackend.mapreduce.package import Package


def describe(source: Package | storage.Path) -> dict[str, Any]:
    """What `tfbackend describe --json` prints, for a `Package` or the path of a folder of ours.

    The key `kind` is "package", "store" or "run". None of a package's graphs is run.
    """
    if not isinstance(source, str | os.PathLike):
        return _package(source)
    if runs.is_run(source):
        return _run(runs.load_run(source))
    if package_files.is_package(source):
        return _package(source)
    if manifest.is_store(source):
        from tfbackend.data import description  # Each kind needs other heavy modules.

        return description.describe(source)
    found = "is no package, store or run" if storage.exists(source) else "does not exist"
    raise errors.InputError(
        f"{os.fspath(source)} {found}. Name the --out of `tfbackend package`, `partition` or `run`."
    )


def _package(source: Package | storage.Path) -> dict[str, Any]:
    from tfbackend.mapreduce import description
    from tfbackend.mapreduce.package import Package

    if isinstance(source, str | os.PathLike):
        return description.describe(Package.load(source)) | {"path": os.fspath(source)}
    if not isinstance(source, Package):
        raise TypeError(f"Expected a Package or a path, found {type(source).__name__}.")
    return description.describe(source)


def _run(run: runs.Run) -> dict[str, Any]:
    return {
        "kind": "run",
        "path": run.path,
        "rounds": run.rounds,
        "seconds": sum(record["seconds"] for record in run.records),
        "checkpointed_rounds": run.checkpointed_rounds,
        "settings": dataclasses.asdict(run.settings),
        "last_round": run.records[-1] if run.records else None,
        "package": _package(run.package),
    }
