"""Who may call a server that runs any graph: its owner, or the holders of client certificates."""

from __future__ import annotations

import contextlib
import dataclasses
import urllib.parse

import grpc

from tfbackend import errors
from tfbackend.executors.remote import socket_owners
from tfbackend.executors.remote.socket_owners import Endpoint, Host

_REFUSAL = (
    "This server admits only the user who started it, and could not find that this connection is "
    "theirs. Call it as that user from the same machine, or start it with --tls_client_ca and "
    "show a client certificate."
)


@dataclasses.dataclass(frozen=True)
class Tls:
    """A server's key and certificate chain, and any authority for its clients, as PEM."""

    key: bytes = dataclasses.field(repr=False)
    chain: bytes
    client_ca: bytes | None = None

    def credentials(self) -> grpc.ServerCredentials:
        return grpc.ssl_server_credentials(
            [(self.key, self.chain)], self.client_ca, require_client_auth=self.client_ca is not None
        )


class Admission:
    """The rule for a server on `host`. It refuses a host on which strangers could call.

    Attributes:
        tls: The server's TLS, if any.
        hosts: What to listen on.
    """

    def __init__(self, host: str, tls: Tls | None = None) -> None:
        self.tls, self.hosts = tls, [host]
        self._owners: socket_owners.Owners | None = None
        if tls is None or tls.client_ca is None:
            # With one host for each version of IP, a caller's address shows which it called.
            self._listeners = {each.version: each for each in _loopback_hosts(host)}
            self.hosts = list(map(str, self._listeners.values()))
            self._owners = socket_owners.Owners()

    def check(self, context: grpc.ServicerContext, port: int) -> None:
        """Ends a call to `port` unless it is admitted. TLS itself checks client certificates."""
        if self._owners is None:
            return
        client = _endpoint(context.peer())
        is_owner = (
            client is not None
            and client.host.version in self._listeners
            and self._owners.is_ours(client, Endpoint(self._listeners[client.host.version], port))
        )
        # A call may have waited for a thread while its port passed to the owner. Then it is over.
        if not (is_owner and context.is_active()):
            context.abort(grpc.StatusCode.PERMISSION_DENIED, _REFUSAL)


def _loopback_hosts(host: str) -> list[Host]:
    # No name is looked up, since gRPC's resolver might get another answer.
    names = ["127.0.0.1", "::1"] if host.lower() == "localhost" else [host]
    with contextlib.suppress(ValueError):
        hosts = list(map(socket_owners.parse_host, names))
        if all(each.is_loopback for each in hosts):
            return hosts
    raise errors.InputError(
        f"Whoever can reach a server on {host!r} could run code as you. Add --tls_client_ca, with "
        "--tls_cert and --tls_key, or listen on 127.0.0.1, ::1 or localhost."
    )


def _endpoint(peer: str) -> Endpoint | None:
    """Reads gRPC's name for a caller, such as `ipv4:127.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    scheme, _, address = urllib.parse.unquote(peer).partition(":")
    host, _, port = address.rpartition(":")
    if scheme in ("ipv4", "ipv6"):
        with contextlib.suppress(ValueError):
            return Endpoint(socket_owners.parse_host(host), int(port))
    return None
