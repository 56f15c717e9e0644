"""What holds for every test: TensorFlow is quiet, and Python connects to this machine only."""

import gc
import ipaddress
import os
import socket
import sys

import pytest

from tests.servers import buckets

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Arrow's clients are native code, which `loopback_only` does not see.
os.environ.update(buckets.NO_CLOUD)
for variable in buckets.OUTRANKING:
    os.environ.pop(variable, None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector off the million lasting objects that the libraries make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)  # Tracing one graph passes the default many times over.
        gc.enable()


def pytest_sessionfinish():
    gc.unfreeze()  # Otherwise cached sessions outlive TensorFlow at exit, and print errors.


def _is_this_machine(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in ("localhost", socket.gethostname())


@pytest.fixture(autouse=True, scope="session")
def loopback_only():
    """Fails a test whose code looks for a download, a bucket or credentials."""

    def guarded(connect):
        def checked(self, address):
            is_internet = self.family in (socket.AF_INET, socket.AF_INET6)
            if is_internet and not _is_this_machine(address[0]):
                pytest.fail(f"Tests may reach only loopback servers, not {address[0]}.")
            return connect(self, address)

        return checked

    with pytest.MonkeyPatch.context() as patch:
        for name in ("connect", "connect_ex"):
            patch.setattr(socket.socket, name, guarded(getattr(socket.socket, name)))
        yield


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An S3 server, to which every s3:// path leads."""
    with buckets.moto(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def no_global_seed():
    """One that an earlier test left would change what eager TensorFlow's seeded ops draw."""
    if tf := sys.modules.get("tensorflow"):
        tf.random.set_seed(None)


@pytest.fixture
def unfenced(monkeypatch):
    """Lets Grappler change values, so that a result shows whether it ran."""
    monkeypatch.setattr("tfbackend.graphs.fences.for_grappler.fenced", lambda graph: graph)
