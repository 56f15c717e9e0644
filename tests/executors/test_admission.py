"""A server admits its owner alone. Every socket here is on loopback, and is the test's own."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import types

import grpc
import pytest

import tfbackend as tff
from tfbackend import errors
from tfbackend.executors.remote import server, socket_owners, stubs
from tfbackend.executors.remote.admission import Admission, Tls
from tfbackend.executors.remote.socket_owners import Endpoint, Owners, parse_host

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Asks Linux.")
STRANGER = os.geteuid() + 1


def listener(host):
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip("No IPv6.")


def ends(client):
    pair = client.getsockname(), client.getpeername()
    return [Endpoint(parse_host(host), port) for host, port, *_ in pair]


@pytest.fixture(params=["kernel", "processes"])
def lookup(request, monkeypatch):
    """Each way to find an owner, with the other one taken away."""
    if request.param == "processes":
        monkeypatch.setattr(socket_owners, "kernel_uid", lambda *_: None)
    elif sys.platform == "linux":
        monkeypatch.setattr(socket_owners, "_holds", lambda *_: False)


@contextlib.contextmanager
def serving(host="127.0.0.1"):
    running, port = server.start(tff.framework.local_cpp_executor_factory(), 0, Admission(host))
    try:
        yield port
    finally:
        running.stop(None).wait()


def channel_to(host, port):
    return grpc.insecure_channel(server.address(host, port), [("grpc.enable_http_proxy", 0)])


def call(channel, name="GetExecutor"):
    return channel.unary_unary(f"/{stubs.SERVICE.full_name}/{name}")(b"", 60)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_only_an_open_connection_with_both_ends_is_found(lookup, host):
    owners = Owners()
    with listener(host) as listening:
        with socket.create_connection((host, listening.getsockname()[1])) as client:
            near, far = ends(client)
            accepted, _ = listening.accept()
            assert owners.is_ours(near, far)
            other = parse_host("::2" if ":" in host else "127.0.0.2")
            assert not owners.is_ours(near._replace(host=other), far)
            assert not owners.is_ours(near, far._replace(host=other))
            assert not owners.is_ours(near, far._replace(port=near.port))
            assert not owners.is_ours(far, far)  # Only the listener is there.
        # The closed socket lingers with uid 0: first half closed, then in TIME_WAIT.
        for _ in range(2):
            assert socket_owners.kernel_uid(near, far) is None
            assert not owners.is_ours(near, far)
            accepted.close()


@pytest.mark.parametrize(
    ("host", "called"),
    [
        ("127.0.0.1", "127.0.0.1"),
        ("::ffff:127.0.0.1", "::ffff:127.0.0.1"),
        ("[::1]", "::1"),
        ("localhost", "127.0.0.1"),
        ("localhost", "::1"),
    ],
)
def test_the_owner_is_admitted(lookup, host, called):
    if ":" in called:
        listener("::1").close()
    with serving(host) as port, channel_to(called, port) as channel:
        assert call(channel)


def test_every_method_refuses_another_user_without_waiting_for_a_request(lookup, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: STRANGER)
    done = threading.Event()
    with serving() as port, channel_to("127.0.0.1", port) as channel:
        for name in stubs.SERVICE.methods_by_name:
            with pytest.raises(grpc.RpcError, match="only the user who started it") as caught:
                call(channel, name)
            assert caught.value.code() == grpc.StatusCode.PERMISSION_DENIED
        silent = channel.stream_unary(f"/{stubs.SERVICE.full_name}/CreateValue")
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            silent(iter(done.wait, True), 60)
        done.set()


@on_linux
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as a second user.")
def test_a_real_second_user_is_told_from_the_owner():
    program = (
        "import os, socket, sys; os.setuid(54321); client = socket.socket(); "
        "client.connect(('127.0.0.1', int(sys.argv[1]))); sys.stdin.read()"
    )
    with listener("127.0.0.1") as listening:
        listening.settimeout(60)
        command = [sys.executable, "-c", program, str(listening.getsockname()[1])]
        with subprocess.Popen(command, stdin=subprocess.PIPE), listening.accept()[0] as accepted:
            far, near = ends(accepted)
            assert socket_owners.kernel_uid(near, far) == 54321
            assert not Owners().is_ours(near, far)
            assert not Owners()._is_in_our_processes(near, far)


@pytest.mark.parametrize(
    ("peer", "is_active"),
    [
        ("ipv4:127.0.0.1:5", False),
        ("ipv6:%5B::1%5D:5", True),
        ("ipv4:127.0.0.1", True),
        ("unix:", True),
        ("unknown", True),
    ],
)
def test_a_caller_that_has_left_or_cannot_be_placed_is_refused(monkeypatch, peer, is_active):
    monkeypatch.setattr(Owners, "is_ours", lambda *_: True)
    codes = []
    context = types.SimpleNamespace(
        peer=lambda: peer, is_active=lambda: is_active, abort=lambda code, _: codes.append(code)
    )
    Admission("127.0.0.1").check(context, 6)
    assert codes == [grpc.StatusCode.PERMISSION_DENIED]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "::ffff:0.0.0.0", "", "a.invalid"])
def test_any_other_address_needs_an_authority_for_clients(host):
    """An `Admission` binds nothing, and no server can be started without one."""
    for tls in (None, Tls(b"key", b"chain")):
        with pytest.raises(errors.InputError, match="Add --tls_client_ca"):
            Admission(host, tls)
    assert Admission(host, Tls(b"key", b"chain", b"authority")).hosts == [host]


def test_no_other_socket_can_share_the_port():
    with serving() as port, pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port), reuse_port=True)
