"""`description.json`: a run's package, and how its stages ran, for readers with no TensorFlow.

The file is optional. A run that has no readable copy is described from its graphs.
"""

from __future__ import annotations

import json
import zlib
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage
from tfbackend.formats import Format
from tfbackend.mapreduce import package_files
from tfbackend.runs import directory

if TYPE_CHECKING:
    from tfbackend.rounds.worker_cache import PackageRef
    from tfbackend.runs.reader import Run

FORMAT = Format("run description", version=1)

Facts = dict[str, Any]


def record(folder: directory.RunFolder, program: PackageRef, first_round: int) -> None:
    """Stores what the kernels of a launch do. Call it once they have run, so none is built anew."""
    from tfbackend.mapreduce import description

    facts = description.describe(program.package, program.runner) | {"since_round": first_round}
    earlier = _recorded(folder)
    if earlier is not None and earlier["stages"] == facts["stages"]:
        facts["since_round"] = min(earlier["since_round"], first_round)
    if facts == earlier:
        return
    try:
        fields = {"package": facts, "checksum": _checksum(facts)}
        FORMAT.write_json(folder.path, directory.DESCRIPTION, fields)
    except OSError:  # The rounds can do without the file, but a reader must not get a stale one.
        storage.delete(folder.file(directory.DESCRIPTION))


def of_package(run: Run) -> Facts:
    """The facts of `mapreduce/description.py`, with the stages as the run's last launch ran them.

    `since_round` is the first round that ran in that way. It and each stage's `xla` are None if
    the run does not say.
    """
    folder = directory.RunFolder(storage.absolute(run.path))
    if (facts := _recorded(folder)) is not None:
        package_files.Reader(folder.file(directory.PACKAGE)).check_all()
        return facts

    from tfbackend.mapreduce import description
    from tfbackend.runtime.staged_runner import StagedRunner

    facts = description.describe(run.package, StagedRunner(run.package.staged, xla=False))
    stages = [stage | {"xla": None, "xla_blockers": []} for stage in facts["stages"]]
    return facts | {"stages": stages, "since_round": None}


def fingerprint(run: Run) -> str:
    """That of the run's package. It needs no TensorFlow, even if the run has no description."""
    reader = package_files.Reader(storage.join(run.path, directory.PACKAGE))
    return reader.parse(package_files.MANIFEST, json.loads).get("fingerprint", "")


def _recorded(folder: directory.RunFolder) -> Facts | None:
    def checked(package: Facts, checksum: str) -> Facts | None:
        return package if checksum == _checksum(package) else None

    try:
        return FORMAT.read_json(folder.path, directory.DESCRIPTION, checked, advice="")
    except (FileNotFoundError, errors.InputError):
        return None


def _checksum(facts: Facts) -> str:
    return f"{zlib.crc32(json.dumps(facts).encode()):08x}"
