"""Real S3 and GCS servers on loopback. Clients reach each through a relay."""

import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.request
import uuid

import pytest

from tests.servers.relay import Relay

# With these, a client looks for no credentials, region or metadata server. Nothing listens on
# port 1, so a test that started no server reaches none.
NO_CLOUD = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "STORAGE_EMULATOR_HOST": "http://127.0.0.1:1",
    "NO_GCE_CHECK": "true",
}
# Each of these would take the place of one above.
OUTRANKING = ("AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN")

_BUCKET = "tests"
_START_SECONDS = 120


class BucketServer:
    """A running server with one bucket.

    Attributes:
        relay: What stands between it and its clients.
        environment: The variables that lead a process to it. This process has them.
    """

    def __init__(self, scheme, variable, port):
        self.scheme, self.relay = scheme, Relay(port)
        self.environment = NO_CLOUD | {variable: self.relay.url}
        self._variable = variable

    def new_folder(self):
        """The path of a folder that holds nothing."""
        return f"{self.scheme}://{_BUCKET}/{uuid.uuid4().hex}"

    def new_bucket(self):
        """The path of an empty bucket."""
        name = uuid.uuid4().hex
        self._create(name)
        return f"{self.scheme}://{name}"

    def counting(self):
        """A context that yields the `Traffic` of its block."""
        return self.relay.counting()

    def away(self):
        """A context in which every request fails, and none reaches the server."""
        return self.relay.cutting()

    @contextlib.contextmanager
    def running(self, command, folder):
        """Starts the server's process, and yields once it has made the bucket."""
        with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
            patch.setenv(self._variable, self.relay.url)
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            try:
                self._wait_until_ready(process, folder / "log")
                yield self
            finally:
                process.kill()
                process.wait()
                self.relay.close()

    def _wait_until_ready(self, process, log):
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                return self._create(_BUCKET)
            time.sleep(0.1)
        pytest.fail(f"{process.args[0]} did not start:\n{log.read_text()[-2000:]}")

    def _create(self, bucket):
        if self.scheme == "gs":
            url, body = f"{self.relay.url}/storage/v1/b", json.dumps({"name": bucket}).encode()
            urllib.request.urlopen(url, body, timeout=10).close()
            return
        from pyarrow import fs

        once = fs.AwsStandardS3RetryStrategy(max_attempts=1)
        options = {"allow_bucket_creation": True, "retry_strategy": once}
        fs.S3FileSystem(endpoint_override=self.relay.url, **options).create_dir(bucket)


def moto(folder):
    """A context with Moto's S3 server, which needs only pip and checks no keys."""
    [port] = free_ports(1)
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    return BucketServer("s3", "AWS_ENDPOINT_URL", port).running(command, folder)


def seaweedfs(binary, folder):
    """A context with SeaweedFS's S3 server, which checks each request's signature."""
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{protocol}" for part in parts for protocol in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = [
        *(f"-{name}={port}" for name, port in ports.items()),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0", "-dir=."),
        *("-master.telemetry=false", "-master.electionTimeout=100ms"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=1000"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
    ]
    server = BucketServer("s3", "AWS_ENDPOINT_URL", ports["s3.port"])
    return server.running([binary, "server", *flags], folder)


def fake_gcs_server(binary, folder):
    """A context with a GCS emulator."""
    [port] = free_ports(1)
    server = BucketServer("gs", "STORAGE_EMULATOR_HOST", port)
    flags = ["-scheme=http", "-host=127.0.0.1", f"-port={port}", "-backend=memory"]
    flags += [f"-external-url={server.relay.url}", "-log-level=error"]
    return server.running([binary, *flags], folder)


def free_ports(count):
    """That many loopback ports on which nothing listens."""
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
