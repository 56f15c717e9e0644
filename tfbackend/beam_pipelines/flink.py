"""What Beam does not ask of a Flink cluster: its version, its memory, and its jobs' own ids.

Beam cancels a batch job only in its job server, so that is done here too.
"""

from __future__ import annotations

import dataclasses
import http.client
import json
import socket
import urllib.error
import urllib.request
import uuid
from typing import Any

from tfbackend import errors

TESTED_VERSION = "1.20"

_TIMEOUT_SECONDS = 30
_OVER = ("FINISHED", "FAILED", "CANCELED", "CANCELLING")
_BUFFER_BYTES = 32 << 10
_SORTER_BYTES = 1 << 20


@dataclasses.dataclass(frozen=True)
class Slot:
    """The bytes that each of a job's slots has, for sorting and for network buffers."""

    managed: int
    network: int
    is_embedded: bool = False

    @classmethod
    def embedded(cls, parallelism: int) -> Slot:
        """One in the Flink that a job server runs by itself."""
        return cls((128 << 20) // parallelism, (64 << 20) // parallelism, is_embedded=True)

    def max_shuffles(self, parallelism: int) -> int:
        """How many shuffles fit. Each holds a sorter and its buffers from the job's start."""
        remote_peers = 0 if self.is_embedded else parallelism - 1
        buffers = parallelism + 2 * remote_peers + 5
        return min(self.managed // _SORTER_BYTES, self.network // (buffers * _BUFFER_BYTES))


# That of a TaskManager with the config that Flink ships.
DEFAULT_SLOT = Slot(512 << 20, 128 << 20)


class Cluster:
    """One launcher's view of a cluster, through the JobManager's REST API.

    Each method that asks it raises `TransientError` if nothing answers at its address. An answer
    that only Flink's own client can read, as behind mutual TLS, counts as no news.
    """

    def __init__(self, master: str, job_name: str | None) -> None:
        master = master.strip().rstrip("/")
        self.url = master if "://" in master else f"http://{master}"
        self._prefix = f"{job_name or 'tfbackend'}-{uuid.uuid4().hex[:8]}-"
        self._jobs_named = 0

    def version(self) -> str | None:
        """Such as "1.20"."""
        full = self._ask("config").get("flink-version")
        return full and ".".join(full.split(".")[:2])

    def smallest_slot(self) -> Slot:
        """The default, on a cluster that starts TaskManagers only for a job."""
        managers = self._ask("taskmanagers").get("taskmanagers")
        if not managers:
            return DEFAULT_SLOT
        managed, network = (
            min(each["memoryConfiguration"][kind] // each["slotsNumber"] for each in managers)
            for kind in ("managedMemory", "networkMemory")
        )
        return Slot(managed, network)

    def new_job_name(self) -> str:
        """A name by which the job can be found, and told from any other launcher's."""
        self._jobs_named += 1
        return f"{self._prefix}{self._jobs_named}"

    def job_id(self, name: str) -> str | None:
        """None until the job has reached the cluster."""
        return next((job["jid"] for job in self._our_jobs() if job["name"] == name), None)

    def cancel_jobs(self) -> None:
        """Cancels whatever is left of this launcher's jobs."""
        for job in self._our_jobs():
            if job["state"] not in _OVER:
                self._ask(f"jobs/{job['jid']}?mode=cancel", "PATCH")

    def _our_jobs(self) -> list[dict[str, Any]]:
        jobs = self._ask("jobs/overview").get("jobs", [])
        return [job for job in jobs if job["name"].startswith(self._prefix)]

    def _ask(self, path: str, method: str = "GET") -> dict[str, Any]:
        request = urllib.request.Request(f"{self.url}/v1/{path}", method=method)
        # Flink's client, which submits the jobs, heeds no proxy variable either.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=_TIMEOUT_SECONDS) as answer:
                return json.load(answer)
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(reason, ConnectionRefusedError | TimeoutError | socket.gaierror):
                raise errors.TransientError(
                    f"Flink's JobManager does not answer at {self.url} "
                    f"({reason.strerror or reason})."
                ) from error
            return {}
