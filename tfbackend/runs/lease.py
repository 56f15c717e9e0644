"""Keeps two launches out of one run, with no lock and no atomic write.

Each launch writes a file whose name says who it is, and then looks for others. Of two that start
together, at least one sees the other and leaves. A launch's workers go on only while its fence
file exists, so whoever takes the run next also stops a job that has outlived its launcher.
"""

from __future__ import annotations

import contextlib
import dataclasses
import socket
import threading
import time
import urllib.parse
import uuid
from collections.abc import Iterator

import psutil

from tfbackend import errors, storage
from tfbackend.runs import directory
from tfbackend.runtime import keys

# A process's start time, as the system reports it, moves a little when the clock is adjusted.
_START_TOLERANCE_SECONDS = 5
# A reader on another machine cannot see the process, so it goes by a file that is kept fresh.
_HEARTBEAT_SECONDS = 30
_LONGEST_SILENCE_SECONDS = 300

# This process's launches that are over, whose leases an outage may have left behind.
_ended_here: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Holder:
    """One launch. The start time tells its process from a later one with the same id."""

    host: str
    process_id: int
    started: int
    token: str

    @classmethod
    def this_launch(cls) -> Holder:
        process = psutil.Process()
        return cls(socket.gethostname(), process.pid, int(process.create_time()), uuid.uuid4().hex)

    @classmethod
    def from_name(cls, name: str) -> Holder | None:
        try:
            host, process_id, started, token = name.split("+")
            return cls(urllib.parse.unquote(host), int(process_id), int(started), token)
        except ValueError:
            return None

    @property
    def name(self) -> str:
        host = urllib.parse.quote(self.host, safe="")
        return f"{host}+{self.process_id}+{self.started}+{self.token}"

    def is_known_dead(self) -> bool:
        """Whether the launch ran on this machine, and has ended."""
        if self.token in _ended_here:
            return True
        if self.host != socket.gethostname():
            return False
        try:
            process = psutil.Process(self.process_id)
            is_another = abs(process.create_time() - self.started) > _START_TOLERANCE_SECONDS
            return is_another or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        except psutil.AccessDenied:
            return False


@dataclasses.dataclass(frozen=True)
class Lease:
    """The right to write to a run."""

    folder: directory.RunFolder
    holder: Holder

    @property
    def file(self) -> str:
        return self.folder.file(directory.LEASES, self.holder.name)

    @property
    def scratch(self) -> str:
        """A folder for this launch's temporary files."""
        return self.folder.file(directory.SCRATCH, self.holder.token)

    @property
    def fence(self) -> str:
        """The file that must exist for this launch's workers to go on.

        It holds the secret behind the launch's unseeded draws, which ends with the launch.
        """
        return storage.join(self.scratch, "permit")

    @property
    def heartbeat(self) -> str:
        return storage.join(self.scratch, "heartbeat")

    def target_rounds(self) -> int | None:
        """How many rounds the launch was asked for."""
        try:
            return int(storage.read_bytes(self.file))
        except (FileNotFoundError, ValueError):
            return None

    def seems_alive(self) -> bool:
        """A guess that is good enough for a status, though not for taking the run."""
        if self.holder.host == socket.gethostname():
            return not self.holder.is_known_dead()
        try:
            sign = self.heartbeat if storage.exists(self.heartbeat) else self.file
            return time.time() - storage.modified(sign) < _LONGEST_SILENCE_SECONDS
        except FileNotFoundError:
            return False

    def is_held(self) -> bool:
        """False once another launch has taken the run over."""
        return storage.exists(self.file)

    def stop_workers(self) -> None:
        """Stops this launch's workers by deleting the fence, which works on a full disk too."""
        storage.delete(self.fence)


def live(folder: directory.RunFolder) -> list[Lease]:
    """The leases on a run whose launches seem to be alive."""
    return [lease for h in _holders(folder) if (lease := Lease(folder, h)).seems_alive()]


@contextlib.contextmanager
def hold(
    folder: directory.RunFolder, take_over: bool, target_rounds: int | None = None
) -> Iterator[Lease]:
    """Holds a run. Raises `InputError` if a launch that may be alive does, unless taking over."""
    lease = Lease(folder, Holder.this_launch())
    try:
        storage.write_bytes(lease.file, b"" if target_rounds is None else b"%d" % target_rounds)
        others = [holder for holder in _holders(folder) if holder != lease.holder]
        for other in others:
            if not (take_over or other.is_known_dead()):
                raise errors.InputError(
                    f"{folder.path} is in use by process {other.process_id} on {other.host}. "
                    "Wait for it, or choose another --out. If that launch is gone, or is to be "
                    "stopped, pass --take_over."
                )
        for other in others:
            Lease(folder, other).stop_workers()
            storage.delete(Lease(folder, other).file)
        _clear_scratch(folder)
        storage.write_bytes(lease.fence, keys.new_secret(), durable=True)
        with _beating(lease):
            yield lease
    finally:
        with contextlib.suppress(OSError):
            storage.delete(lease.scratch)
        _ended_here.add(lease.holder.token)
        with contextlib.suppress(ConnectionError):  # It would hide why the launch has ended.
            storage.delete(lease.file)


def _clear_scratch(folder: directory.RunFolder) -> None:
    """Deletes earlier launches' temporary files, and so any draft of a marker."""
    try:
        storage.delete(folder.file(directory.SCRATCH))
    except OSError:
        if not storage.is_local(folder.path):  # On a disk, a stopped job may have added a file.
            raise


def _holders(folder: directory.RunFolder) -> list[Holder]:
    names = storage.list_names(folder.file(directory.LEASES))
    return [holder for holder in map(Holder.from_name, names) if holder is not None]


@contextlib.contextmanager
def _beating(lease: Lease) -> Iterator[None]:
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                storage.write_bytes(lease.heartbeat, b"")

    thread = threading.Thread(target=beat, name="tfbackend-heartbeat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
