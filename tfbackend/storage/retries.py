"""Repeats a request that fails for a passing reason, and names the cause of one that does not.

Arrow reports most failures as a bare `OSError`, so they are told apart by their text.
"""

from __future__ import annotations

import errno
import logging
import random
import re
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
_MISSING = re.compile(r"AWS Error (NO_SUCH_KEY|RESOURCE_NOT_FOUND)|HTTP status 404")
_NO_BUCKET = re.compile(r"AWS Error NO_SUCH_BUCKET|Bucket '.*' not found")
_CAUSE = re.compile(r"(?:during \w+ operation: |Status\()(.*?)\.?(?: \(Request ID| error_info=|$)")

# For each service that has stopped answering, since when; and those of which the user knows.
_silent_since: dict[str, float] = {}
_announced: set[str] = set()


def call(address: Address, request: Callable[[], _T]) -> _T:
    """Returns what `request` does, which must be safe to repeat.

    Requests share their patience, so the clean-up after a lasting failure does not wait again.

    Raises:
        ConnectionError: The service has not answered for `PATIENCE_SECONDS`.
        PermissionError: It refuses the request.
        FileNotFoundError: The object or its bucket is missing.
    """
    wait, server, started = _FIRST_WAIT_SECONDS, _server(address), time.monotonic()
    while True:
        try:
            result = request()
        except OSError as error:
            if not _is_passing(error):
                _note_answer(server)
                raise _named(error, address) from None
            cause = _cause(error)
        else:
            _note_answer(server)
            return result
        silence = _note_silence(server, started)
        if silence >= PATIENCE_SECONDS:
            variables = SERVICES[address.scheme].endpoint_variables[-1:]
            raise ConnectionError(
                errno.ECONNABORTED,
                f"{server} has not answered for {silence:.0f} s ({cause}). "
                f"Check {' and '.join(['the network', *variables])}. The path was",
                str(address),
            )
        if silence >= _QUIET_SECONDS and server not in _announced:
            _announced.add(server)
            _LOGGER.warning(
                "%s does not answer (%s). Trying for up to %.0f s.", server, cause, PATIENCE_SECONDS
            )
        time.sleep(random.SystemRandom().uniform(wait / 2, wait))  # Workers must not keep step.
        wait = min(2 * wait, _LONGEST_WAIT_SECONDS)


def _note_answer(server: str) -> None:
    _silent_since.pop(server, None)
    _announced.discard(server)


def _note_silence(server: str, started: float) -> float:
    """The seconds for which the server has failed this request, or all requests."""
    now = time.monotonic()
    # A failure of long ago, with no request since, says nothing about the time between.
    if started - _silent_since.setdefault(server, now) > 1.5 * PATIENCE_SECONDS:
        _silent_since[server] = now
    return now - min(_silent_since.get(server, now), started)


def _server(address: Address) -> str:
    service = SERVICES[address.scheme]
    return f"{service.name} at {service.endpoint}" if service.endpoint else service.name


def _is_passing(error: OSError) -> bool:
    is_passing = _PASSING.search(str(error)) and not _REFUSED.search(str(error))
    return isinstance(error, ConnectionError) or bool(is_passing)


def _named(error: OSError, address: Address) -> OSError:
    text, path, server = str(error), str(address), _server(address)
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
