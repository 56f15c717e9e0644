"""Whether a TCP connection within this machine was made by this process's user."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Iterator
from typing import NamedTuple

import psutil

Host = ipaddress.IPv4Address | ipaddress.IPv6Address

# From Linux's sock_diag(7). Its table in /proc takes milliseconds to read, however few the rows.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")  # length, type, flags, sequence, sender
_QUESTION = struct.Struct("=BBxxI36sIQ")  # family, protocol, states, ends, interface, cookie
_ENDS = struct.Struct("!HH16s16s")  # the near and the far port, and then the two hosts
_ANSWER = struct.Struct("=xB62xII")  # state, uid, inode
_ESTABLISHED = 1
_ANY_STATE, _ANY_COOKIE = 2**32 - 1, 2**64 - 1
_UNMAPPED_UID = 65534  # Stands for every user that a user namespace does not know.


class Endpoint(NamedTuple):
    """One end of a connection."""

    host: Host
    port: int


def parse_host(text: str) -> Host:
    """An IP address. An IPv4 one that is written as IPv6 comes back as IPv4."""
    host = ipaddress.ip_address(text.removeprefix("[").removesuffix("]"))
    return getattr(host, "ipv4_mapped", None) or host


class Owners:
    """Looks up connections. It remembers no answer, since a port may pass to another user."""

    def __init__(self) -> None:
        self._uid = os.geteuid()
        self._likely_pid = os.getpid()

    def is_ours(self, client: Endpoint, server: Endpoint) -> bool:
        """Whether this user has a socket at `client` that is now connected to `server`."""
        uid = kernel_uid(client, server)
        if uid is None or uid == self._uid == _UNMAPPED_UID:
            return self._is_in_our_processes(client, server)
        return uid == self._uid

    def _is_in_our_processes(self, client: Endpoint, server: Endpoint) -> bool:
        for pid in self._pids():
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if set(process.uids()) == {self._uid} and _holds(process, client, server):
                    self._likely_pid = pid
                    return True
        return False

    def _pids(self) -> Iterator[int]:
        yield self._likely_pid
        yield from reversed(psutil.pids())


def kernel_uid(client: Endpoint, server: Endpoint) -> int | None:
    """The user of the open socket from `client` to `server`, if the kernel can tell: on Linux."""
    if sys.platform != "linux":
        return None
    # An IPv4 question also finds an IPv6 socket that speaks IPv4, as gRPC's do.
    family = socket.AF_INET if client.host.version == 4 else socket.AF_INET6
    ends = _ENDS.pack(client.port, server.port, client.host.packed, server.host.packed)
    question = _QUESTION.pack(family, socket.IPPROTO_TCP, _ANY_STATE, ends, 0, _ANY_COOKIE)
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as link:
            link.sendto(header + question, (0, 0))
            # The kernel has answered by the time that it has taken the question.
            reply, (sender, _) = link.recvfrom(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    if sender != 0 or _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(reply, _HEADER.size)
    # A closed socket lingers with uid 0, and where no connection fits, a listener may.
    return uid if state == _ESTABLISHED and inode else None


def _holds(process: psutil.Process, client: Endpoint, server: Endpoint) -> bool:
    return any(
        [(parse_host(host), port) for host, port in (each.laddr, each.raddr)] == [client, server]
        for each in process.net_connections("tcp")
        if each.status == psutil.CONN_ESTABLISHED
    )
