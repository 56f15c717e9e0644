"""Repeats a request that fails for a passing reason, and names the cause of one that does not.

Arrow reports most failures as a bare `OSError`, so they are told apart by their text.
"""

from __future__ import annotations

import dataclasses
import errno
import logging
import random
import re
import sys
import time
from collections.abc import Callable
from typing import TypeVar

from tfbackend.storage.paths import Address
from tfbackend.storage.services import SERVICES

_LOGGER = logging.getLogger(__name__)
_T = TypeVar("_T")

PATIENCE_SECONDS = 60.0
_FIRST_WAIT_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 4.0
_QUIET_SECONDS = 3.0
_HANG_SECONDS = 5.0
_STALE_SECONDS = 10.0

_REFUSED = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH)"
    r"|ExceptionName: (ExpiredToken|InvalidToken)|HTTP status 40[13]"
    r"|Status\((PERMISSION_DENIED|UNAUTHENTICATED)|Could not create a OAuth2 access token"
)
_PASSING = re.compile(
    r"AWS Error (NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE"
    r"|INTERNAL_FAILURE)|HTTP status (408|429|5\d\d)"
    r"|Status\((UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL|ABORTED)"
)
_UNTRUSTED = re.compile(r"curlCode: (60|77),|CURL error \[(60|77)\]")  # The server's certificate.
_MISSING = re.compile(r"AWS Error (NO_SUCH_KEY|RESOURCE_NOT_FOUND)|HTTP status 404")
_NO_BUCKET = re.compile(r"AWS Error NO_SUCH_BUCKET|Bucket '.*' not found")
_CAUSE = re.compile(r"(?:during \w+ operation: |Status\()(.*?)\.?(?: \(Request ID| error_info=|$)")


@dataclasses.dataclass
class _Outage:
    """The failures of a server since its last answer. All of a process's requests share it."""

    began: float
    last_failure: float
    patience: float
    cause: str = ""
    is_announced: bool = False
    hangs: bool = False

    @property
    def seconds(self) -> float:
        return self.last_failure - self.began


_outages: dict[str, _Outage] = {}


def call(address: Address, request: Callable[[], _T]) -> _T:
    """Returns what `request` does, which must be safe to repeat.

    The clean-up after a lasting failure, or after Ctrl-C, does not wait for the server again.

    Raises:
        ConnectionError: The service has not answered for `PATIENCE_SECONDS`.
        PermissionError: It refuses the request.
        FileNotFoundError: The object or its bucket is missing.
    """
    wait, server, first_try = _FIRST_WAIT_SECONDS, _server(address), time.monotonic()
    while True:
        started, outage = time.monotonic(), _outage(server)
        if outage and outage.hangs and outage.seconds >= outage.patience:
            raise _unreachable(address, outage)
        try:
            result = request()
        except OSError as error:
            if not _is_passing(error):
                _outages.pop(server, None)
                raise _named(error, address) from None
            # Other requests may have been answered meanwhile, and this one must still give up.
            outage = outage or _outages.setdefault(
                server, _Outage(first_try, time.monotonic(), PATIENCE_SECONDS)
            )
            outage.last_failure, outage.cause = time.monotonic(), _cause(error)
            outage.hangs = outage.last_failure - started > _HANG_SECONDS
        else:
            _outages.pop(server, None)
            return result
        if outage.seconds >= outage.patience:
            raise _unreachable(address, outage)
        if outage.seconds >= _QUIET_SECONDS and not outage.is_announced:
            outage.is_announced = True
            notice = "%s does not answer (%s). Trying for up to %.0f s."
            _LOGGER.warning(notice, server, outage.cause, outage.patience)
        time.sleep(random.SystemRandom().uniform(wait / 2, wait))  # Workers must not keep step.
        wait = min(2 * wait, _LONGEST_WAIT_SECONDS)


def _outage(server: str) -> _Outage | None:
    """A failure of a while ago, with no request since, says nothing about the present."""
    outage = _outages.get(server)
    if outage and time.monotonic() - outage.last_failure > _STALE_SECONDS:
        _outages.pop(server, None)
        return None
    if outage and _is_interrupted():
        outage.patience = min(outage.patience, _QUIET_SECONDS)
    return outage


def _is_interrupted() -> bool:
    """Whether this thread is cleaning up after Ctrl-C."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _unreachable(address: Address, outage: _Outage) -> ConnectionError:
    suspects = " and ".join(["the network", *SERVICES[address.scheme].endpoint_variables[-1:]])
    return ConnectionError(
        errno.ECONNABORTED,
        f"{_server(address)} has not answered for {outage.seconds:.0f} s ({outage.cause}). "
        f"Check {suspects}. The path was",
        str(address),
    )


def _server(address: Address) -> str:
    service = SERVICES[address.scheme]
    return f"{service.name} at {service.endpoint}" if service.endpoint else service.name


def _is_passing(error: OSError) -> bool:
    text = str(error)
    is_passing = _PASSING.search(text) and not (_REFUSED.search(text) or _UNTRUSTED.search(text))
    return isinstance(error, ConnectionError) or bool(is_passing)


def _named(error: OSError, address: Address) -> OSError:
    text, path, server = str(error), str(address), _server(address)
    if error.filename == path:  # We have named it already.
        return error
    if _NO_BUCKET.search(text):
        return no_bucket(address)
    if isinstance(error, FileNotFoundError) or _MISSING.search(text):
        return FileNotFoundError(errno.ENOENT, "No such file or directory", path)
    if isinstance(error, PermissionError) or _REFUSED.search(text):
        return PermissionError(
            errno.EACCES,
            f"{server} refuses access ({_cause(error)}). The credentials come from "
            f"{SERVICES[address.scheme].credentials}. Check them, and their rights to",
            path,
        )
    return OSError(errno.EIO, f"{server} reports an error ({_cause(error)})", path)


def no_bucket(address: Address) -> FileNotFoundError:
    """The error for an address whose bucket is missing."""
    text = f"{_server(address)} has no bucket {address.bucket!r}. Create it, or check the path"
    return FileNotFoundError(errno.ENOENT, text, str(address))


def _cause(error: OSError) -> str:
    found = _CAUSE.search(str(error))
    return (found and found[1]) or str(error)
