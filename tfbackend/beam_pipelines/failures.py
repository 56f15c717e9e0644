"""Turns what a runner says of a failed job into one of our errors, of the kind that it deserves."""

from __future__ import annotations

import re
import textwrap

from tfbackend import errors

# Runners pass a worker's exception on as the text of its traceback, to which Beam adds the step.
_OUR_ERROR = re.compile(
    r"tfbackend\.errors\.(?P<kind>\w+): (?P<message>(?:(?!tfbackend\.errors\.).)*?)"
    r" \[while running '",
    re.DOTALL,
)
_STEP = re.compile(r" \[while running '.*", re.DOTALL)
_CAUSE = re.compile(r"^(?:Caused by: )?([\w.$]*(?:Error|Exception|Rendezvous)\b.*)", re.MULTILINE)
_WRAPPERS = re.compile(r"^(?:RuntimeError: |Pipeline \S+ failed in state FAILED: )+")
_JAVA_PACKAGE = re.compile(r"\b(?:java|org)\.(?:[a-z\d_]+\.)+")
_NOTICE_WIDTH = 240
_GRPC_DETAILS = re.compile(r'details = "(.+)"')

_FROM_PYTHON = re.compile(r"Traceback \(most recent call last\)|\[while running '")
_FROM_JAVA = re.compile(r"\b(?:java|org\.apache)\.[\w.$]+(?:Error|Exception)\b")
_CANCELLED = re.compile(r"JobCancellationException|(?:in state|State:) (?:CANCELLED|DRAINED)")
_BROKEN_CONNECTION = re.compile(
    r"ConnectionError\b|grpc\.|_InactiveRpcError|Rendezvous\b|FutureTimeoutError|"
    r"Channel closed prematurely"
)
_LOST_ON_DATAFLOW = re.compile(
    r"lost contact with the service|SDK harness \S+ disconnected|did not reach to a terminal state"
)
# Java's failures that would only come again. Any other is taken for the loss of some process.
_LASTING_IN_JAVA = re.compile(
    r"ClassCastException|ClassNotFoundException|NoClassDefFoundError|NoSuchMethodError|"
    r"InvalidClassException|IllegalArgumentException|UnsupportedOperationException"
)
_JOB_TOO_LARGE = re.compile(
    r"Too little memory provided to sorter|Insufficient number of network buffers|"
    r"StackOverflowError"
)
_NO_SLOTS = "NoResourceAvailableException"
_NO_LIBRARY = re.compile(r"No module named '(?:tfbackend|tensorflow)\b")


def as_our_error(error: Exception) -> Exception:
    """The error without its tracebacks. It is a `TransientError` if another try may succeed."""
    if isinstance(error, errors.InputError | errors.RunError):
        return _of_kind(type(error).__name__, _STEP.sub("", str(error)))
    text = f"{type(error).__name__}: {error}"
    if ours := list(_OUR_ERROR.finditer(text)):
        return _of_kind(ours[-1]["kind"], ours[-1]["message"])
    cause = _WRAPPERS.sub("", _STEP.sub("", (_CAUSE.findall(text) or [text])[-1]))
    if _CANCELLED.search(text):
        return errors.RunError("The job was cancelled on the runner.")
    if advice := _advice(text):
        return errors.RunError(f"The job failed: {cause}\n{advice}")
    if _NO_SLOTS in text:
        return errors.TransientError("The cluster has fewer free slots than --parallelism.")
    if _BROKEN_CONNECTION.search(cause):
        details = _GRPC_DETAILS.findall(text)
        return _lost(f"A connection broke: {details[-1] if details else cause}")
    if _FROM_PYTHON.search(text) or _LASTING_IN_JAVA.search(cause):
        return errors.RunError(f"The job failed: {cause}")
    if _FROM_JAVA.search(text):
        return _lost(f"The runner lost the job: {cause}")
    if found := _LOST_ON_DATAFLOW.search(text):
        return _lost(f"The runner lost the job: {found[0]}")
    return errors.RunError(f"The job failed: {_WRAPPERS.sub('', text)}")


def _of_kind(name: str, message: str) -> Exception:
    kind = getattr(errors, name, errors.RunError)
    bases = (errors.InputError, errors.TransientError)
    return next((base for base in bases if issubclass(kind, base)), errors.RunError)(message)


def _lost(message: str) -> errors.TransientError:
    """The message goes into a notice of one line."""
    plain = textwrap.shorten(_JAVA_PACKAGE.sub("", message), _NOTICE_WIDTH, placeholder="")
    return errors.TransientError(f"{plain.rstrip('. ')}.")


def _advice(text: str) -> str | None:
    if _JOB_TOO_LARGE.search(text):
        return (
            "The job is too large for the runner's memory. Pass a lower --rounds_per_job or "
            "--parallelism, or give Flink's TaskManagers more memory."
        )
    if _NO_LIBRARY.search(text):
        return "Install this version of tfbackend where the workers run, or in their image."
    return None
