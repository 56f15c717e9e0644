"""`launches/`: a file for each launch that had work to do, with its target and how it ended."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import platform
import re
from collections.abc import Iterator
from importlib import metadata

from tfbackend import __version__, errors, storage
from tfbackend.formats import Format
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.lease import Lease

FOLDER = "launches"
FORMAT = Format("launch", version=1)

FINISHED, RUNNING, STOPPED, FAILED = "finished", "running", "stopped", "failed"

_FILE_NAME = re.compile(r"(\d{6,})\.json")
_LIBRARIES = ("tensorflow", "keras", "apache-beam", "numpy")


@dataclasses.dataclass(frozen=True)
class Launch:
    """One launch of a run.

    Attributes:
        holder: The name of its lease.
        first_round: The round that it began with.
        target_rounds: Its `--rounds`.
        evaluation: The name of its `--eval`, with that function's settings.
        eval_data: Its `--eval_data`.
        versions: Those of this library, Python and the main dependencies.
        started: When it began.
        ended: When it ended, unless it still runs or was killed.
        status: As it last wrote it. A launch that was killed still says that it runs.
        error: Why it failed.
        keep_checkpoints: Its `--keep_checkpoints`.
        keep_every: Its `--keep_every`.
    """

    holder: str
    first_round: int
    target_rounds: int
    evaluation: str | None
    eval_data: list[str]
    versions: dict[str, str]
    started: str
    ended: str | None = None
    status: str = RUNNING
    error: str | None = None
    keep_checkpoints: int | None = None
    keep_every: int | None = None


def now() -> str:
    """The time, in UTC and ISO 8601."""
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def versions() -> dict[str, str]:
    """What is installed. No library is loaded to find out."""
    found = {"tfbackend": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        for distribution in (name, f"{name}-cpu"):
            with contextlib.suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(distribution)
    return found


@contextlib.contextmanager
def recorded(lease: Lease, launch: Launch) -> Iterator[None]:
    """Records a launch as running, and then how the block ended."""
    folder = lease.folder.file(FOLDER)
    name = f"{max(_files(lease.folder), default=0) + 1:06d}.json"

    def end(status: str, error: str | None = None) -> None:
        ended = dataclasses.replace(launch, ended=now(), status=status, error=error)
        # On a full disk, the launch reads as one that was killed.
        with contextlib.suppress(OSError):
            if lease.is_held():
                FORMAT.write_json(folder, name, dataclasses.asdict(ended))

    FORMAT.write_json(folder, name, dataclasses.asdict(launch))
    try:
        yield
    except Exception as error:
        end(FAILED, error_text(error))
        raise
    except BaseException:
        end(STOPPED)
        raise
    end(FINISHED)


def error_text(error: BaseException) -> str:
    """An error as a scheduler is told it."""
    is_ours = isinstance(error, errors.InputError | errors.RunError)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"


def read_all(folder: RunFolder) -> list[Launch]:
    """The launches whose files can be read, oldest first."""
    found = (_read(folder, name) for _, name in sorted(_files(folder).items()))
    return [launch for launch in found if launch is not None]


def kept_rounds(folder: RunFolder, rounds: int) -> set[int]:
    """Of the run's `rounds`, those that the last launch with a choice of checkpoints kept."""
    for launch in reversed(read_all(folder)):
        if launch.keep_checkpoints or launch.keep_every:
            numbers = range(rounds + 1)
            recent = numbers[-launch.keep_checkpoints :] if launch.keep_checkpoints else ()
            return {*recent, *numbers[:: launch.keep_every or len(numbers)]}
        rounds = min(rounds, launch.first_round - 1)
    return set()


def newest(folder: RunFolder) -> Launch | None:
    """The last launch, if there is one and its file can be read."""
    files = _files(folder)
    return _read(folder, files[max(files)]) if files else None


def _files(folder: RunFolder) -> dict[int, str]:
    matches = map(_FILE_NAME.fullmatch, storage.list_names(folder.file(FOLDER)))
    return {int(match[1]): match[0] for match in matches if match}


def _read(folder: RunFolder, name: str) -> Launch | None:
    try:
        return FORMAT.read_json(folder.file(FOLDER), name, Launch, advice="")
    except (FileNotFoundError, errors.InputError):
        return None
