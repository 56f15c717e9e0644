import os
import subprocess
import sys

import grpc
import numpy as np
import pytest

import tfbackend as tff
from tests.runtime import programs
from tfbackend.executors.remote import admission, server
from tfbackend.tools import main


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A self-signed certificate and its key, for the server and for a client."""
    folder = tmp_path_factory.mktemp("tls")
    for name in ("server", "client"):
        request = "req -x509 -newkey rsa:2048 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1"
        files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
        command = ["openssl", *request.split(), *files.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.slow
def test_serves_over_mutual_tls_on_loopback_and_stops_on_a_signal(pems):
    (pems / "backend.py").write_text("def load():\n    return lambda uri, _: len(uri)\n")
    flags = "--tls_cert server.pem --tls_key server.key --tls_client_ca client.pem"
    command = f"-m tfbackend serve --port 0 {flags} --data_backend backend.py:load"
    authority, key, certificate = (
        (pems / name).read_bytes() for name in ("server.pem", "client.key", "client.pem")
    )
    with subprocess.Popen(
        [sys.executable, *command.split()], cwd=pems, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            port = int(process.stdout.readline().removeprefix("Listening on 127.0.0.1:"))
            certified = grpc.ssl_channel_credentials(authority, key, certificate)
            with programs.loopback_channel(port, certified) as channel:
                context = programs.remote_context(tff.framework.RemoteExecutorGrpcStub(channel))
                data = tff.framework.CreateDataDescriptor(["ab", "cde"], np.int32)
                assert context.invoke(programs.total, data) == 5
            for credentials in (None, grpc.ssl_channel_credentials(authority)):
                with programs.loopback_channel(port, credentials) as channel:
                    executor = tff.framework.RemoteExecutor(
                        tff.framework.RemoteExecutorGrpcStub(channel)
                    )
                    with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
                        executor.set_cardinalities({})
        finally:
            process.terminate()
        assert process.wait(60) == 0


@pytest.mark.parametrize("has_authority", [False, True])
def test_over_tls_only_a_certificate_admits_another_user(pems, monkeypatch, has_authority):
    names = ("server.key", "server.pem", "client.key", "client.pem")
    key, chain, client_key, client_chain = ((pems / name).read_bytes() for name in names)
    tls = admission.Tls(key, chain, client_chain if has_authority else None)
    certified = grpc.ssl_channel_credentials(chain, client_key, client_chain)

    def call():
        factory = tff.framework.local_cpp_executor_factory()
        running, port = server.start(factory, 0, admission.Admission("127.0.0.1", tls))
        try:
            with programs.loopback_channel(port, certified) as channel:
                context = programs.remote_context(tff.framework.RemoteExecutorGrpcStub(channel))
                return context.invoke(programs.total, [1, 2])
        finally:
            running.stop(None).wait()

    assert call() == 3
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    if has_authority:
        assert call() == 3
    else:
        with pytest.raises(grpc.RpcError, match="PERMISSION_DENIED"):
            call()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--port 70000", "at most 65535"),
        ("--port 0 --host 0.0.0.0", "Add --tls_client_ca"),
        ("--port 0 --host :: --tls_cert server.pem --tls_key server.key", "Add --tls_client_ca"),
        ("--port 0 --tls_cert server.pem", "both --tls_cert and --tls_key"),
        ("--port 0 --tls_client_ca client.pem", "both --tls_cert and --tls_key"),
        ("--port 0 --tls_cert none.pem --tls_key server.key", "Cannot read --tls_cert"),
        ("--port 0 --tls_cert server.pem --tls_key client.key", "certificate's own key"),
    ],
)
def test_bad_flags_are_refused(pems, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(pems)
    monkeypatch.setattr(server, "start", lambda *_: pytest.fail("Nothing may be bound."))
    assert main.main(["serve", *flags.split()]) == 2
    assert message in capsys.readouterr().err
