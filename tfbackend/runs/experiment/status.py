"""How a run stands now, for a scheduler. Finding out changes nothing."""

from __future__ import annotations

import dataclasses

from tfbackend import storage
from tfbackend.runs import directory, lease
from tfbackend.runs.experiment import launches


@dataclasses.dataclass(frozen=True)
class Status:
    """A run's status.

    Attributes:
        status: "finished", "running", "stopped" or "failed".
        target_rounds: The `--rounds` of its last launch; None if the run does not say.
        error: Why it failed.
    """

    status: str
    target_rounds: int | None
    error: str | None = None


def of(path: storage.Path) -> Status:
    """The status of the run at a path, which may still be being created."""
    folder = directory.RunFolder(storage.absolute(path))
    # A launch writes its end before it gives up its lease, so this order misses neither.
    live = lease.live(folder)
    launch = launches.newest(folder)
    for held in live:
        if launch is None or launch.status == launches.RUNNING or launch.holder != held.holder.name:
            return Status(launches.RUNNING, held.target_rounds())
    if launch is None:
        return Status(launches.STOPPED, None)
    target = launch.target_rounds
    if launch.status == launches.RUNNING:
        has_just_begun = launch.holder in [held.holder.name for held in lease.live(folder)]
        return Status(launches.RUNNING if has_just_begun else launches.STOPPED, target)
    if launch.status == launches.FINISHED and folder.read_commit(target) is None:
        return Status(launches.STOPPED, target)  # Its last round has been lost since.
    return Status(launch.status, target, launch.error)
