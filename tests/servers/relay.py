"""A TCP relay in front of a real server, which counts its traffic and can break connections.

It is a process of its own, since Arrow waits for some answers without freeing Python's lock.
"""

import contextlib
import dataclasses
import json
import math
import pathlib
import subprocess
import sys
import threading

_SCRIPT = pathlib.Path(__file__).with_name("relay_main.py")


@dataclasses.dataclass
class Traffic:
    """What has passed: each request's method and path, and the bytes, with HTTP's headers."""

    lines: list = dataclasses.field(default_factory=list)
    downloaded: int = 0
    uploaded: int = 0

    @property
    def requests(self):
        return len(self.lines)


class Relay:
    """Listens at `url`, and passes each connection on to a loopback port."""

    def __init__(self, port):
        command = [sys.executable, "-I", _SCRIPT, str(port)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, text=True, **pipes)
        self._lock, self._requests = threading.Lock(), []
        self.url = f"http://127.0.0.1:{int(self._process.stdout.readline())}"

    def close(self):
        self._process.kill()
        self._process.communicate()

    @contextlib.contextmanager
    def counting(self):
        """Yields a `Traffic`, which is filled in as the block ends."""
        traffic, (requests, downloaded, uploaded) = Traffic(), self._totals()
        try:
            yield traffic
        finally:
            _, downloaded_now, uploaded_now = self._totals()
            traffic.lines = self._requests[requests:]
            traffic.downloaded, traffic.uploaded = (
                downloaded_now - downloaded,
                uploaded_now - uploaded,
            )

    @contextlib.contextmanager
    def cutting(self, after_bytes=0, times=math.inf):
        """Lets that many bytes pass, and then breaks that many connections as they carry data."""
        self._call("cut", after_bytes, times)
        try:
            yield
        finally:
            self._call("cut", 0, 0)

    def _totals(self):
        requests, *totals = self._call("totals", len(self._requests))
        self._requests += requests
        return len(self._requests), *totals

    def _call(self, *message):
        with self._lock:
            print(json.dumps(message), file=self._process.stdin, flush=True)
            return json.loads(self._process.stdout.readline())
