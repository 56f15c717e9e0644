"""Run computations for a RemoteExecutor, over TFF's executor protocol.

The server runs whatever graph it is sent, with your permissions, so it listens on loopback and
admits you alone. Other users and other addresses need client certificates: see --tls_client_ca.

Example:
    tfbackend serve --port 8000
    tfbackend serve --port 8000 --host 0.0.0.0 \\
        --tls_cert server.pem --tls_key server.key --tls_client_ca clients.pem
"""

from __future__ import annotations

import argparse
import contextlib
import os
import pathlib
import signal
import ssl
import threading
from typing import TYPE_CHECKING

from tfbackend import errors
from tfbackend.tools import flags, programs

if TYPE_CHECKING:
    from tfbackend.executors.remote.admission import Tls

_HIGHEST_PORT = 65535
_GRACE_SECONDS = 5


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port", type=flags.non_negative_int, required=True, help="0 picks a free port"
    )
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address; any but loopback needs --tls_client_ca"
    )
    parser.add_argument("--tls_cert", metavar="FILE", help="the server's certificate chain, as PEM")
    parser.add_argument("--tls_key", metavar="FILE", help="its private key, as PEM")
    parser.add_argument(
        "--tls_client_ca",
        metavar="FILE",
        help="admit the clients that this authority certifies, in place of you alone",
    )
    parser.add_argument(
        "--data_backend",
        metavar="FILE.py:NAME",
        help="a function that returns the loader of data descriptors: a function of (uri, type)",
    )


def execute(args: argparse.Namespace) -> int:
    if args.port > _HIGHEST_PORT:
        raise errors.InputError(f"--port must be at most {_HIGHEST_PORT}, not {args.port}.")

    from tfbackend.executors.remote.admission import Admission

    admission = Admission(args.host, _tls(args))
    data_backend = None if args.data_backend is None else programs.load_object(args.data_backend)
    if data_backend is not None and not callable(data_backend):
        raise errors.InputError(f"--data_backend {args.data_backend} must return a function.")

    from tfbackend.executors import contexts
    from tfbackend.executors.remote import server

    factory = contexts.local_cpp_executor_factory(data_backend=data_backend)
    running, port = server.start(factory, args.port, admission)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        print(f"Listening on {server.address(args.host, port)}", flush=True)
        running.wait_for_termination()
    # Python would wait for ever for a thread that is inside a graph, which nothing can interrupt.
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [0])
    deadline.daemon = True
    deadline.start()
    running.stop(_GRACE_SECONDS).wait()
    return 0


def _tls(args: argparse.Namespace) -> Tls | None:
    if args.tls_cert is None and args.tls_key is None and args.tls_client_ca is None:
        return None
    if args.tls_cert is None or args.tls_key is None:
        raise errors.InputError("TLS needs both --tls_cert and --tls_key.")
    key, chain = _read("--tls_key", args.tls_key), _read("--tls_cert", args.tls_cert)
    authority = None if args.tls_client_ca is None else _read("--tls_client_ca", args.tls_client_ca)
    try:  # Of bad files, gRPC would say only that it cannot bind the port.
        checker = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        checker.load_cert_chain(args.tls_cert, args.tls_key, password=b"")
        if authority is not None:
            checker.load_verify_locations(args.tls_client_ca)
    except ssl.SSLError as error:
        raise errors.InputError(
            f"The TLS files cannot be used ({error.reason or 'not PEM'}). Give PEM files, and the "
            "certificate's own key with no password."
        ) from None

    from tfbackend.executors.remote.admission import Tls

    return Tls(key, chain, authority)


def _read(flag: str, path: str) -> bytes:
    try:
        return pathlib.Path(path).read_bytes()
    except OSError as error:
        raise errors.InputError(f"Cannot read {flag} {path}: {error.strerror}.") from None
