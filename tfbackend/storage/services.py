"""Arrow's filesystem for each scheme, set up from the standard environment variables."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import logging
import os

from pyarrow import fs

from tfbackend import errors
from tfbackend.storage.paths import Address

_LOGGER = logging.getLogger(__name__)

# The AWS SDK's own limits, of 1 and 3 seconds, are too short for a busy server.
_CONNECT_SECONDS = 10
_SILENCE_SECONDS = 20


@dataclasses.dataclass(frozen=True)
class Service:
    """A storage service, as the environment names it.

    Attributes:
        name: What messages call it.
        endpoint_variables: The variables that may name another server, by precedence.
        credentials: Where its credentials come from, for messages.
    """

    name: str
    endpoint_variables: tuple[str, ...]
    credentials: str

    @property
    def endpoint(self) -> str | None:
        return _variable(*self.endpoint_variables)


SERVICES = {
    "s3": Service(
        "S3",
        ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE or the machine's role",
    ),
    "gs": Service(
        "GCS",
        ("STORAGE_EMULATOR_HOST",),
        "GOOGLE_APPLICATION_CREDENTIALS, `gcloud auth application-default login` or the machine's "
        "service account",
    ),
    "hdfs": Service("HDFS", (), "HADOOP_USER_NAME or Kerberos"),
}


def locate(address: Address, for_large_write: bool = False) -> tuple[fs.FileSystem, str]:
    """A filesystem, and its name for the address. A process keeps each, with its connections."""
    if address.scheme == "hdfs":
        return _hdfs(address.bucket), f"/{address.key}"
    name = f"{address.bucket}/{address.key}".rstrip("/")
    endpoint = SERVICES[address.scheme].endpoint
    if address.scheme == "gs":
        return _gcs(endpoint), name
    if endpoint and not endpoint.startswith(("http://", "https://")):
        raise errors.InputError(
            f"S3's endpoint is {endpoint}. In AWS_ENDPOINT_URL, put http:// or https:// before it."
        )
    region = _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    region = region or ("us-east-1" if endpoint else _region_of(address.bucket))
    # A filesystem reads its keys once, so a notebook that changes them needs a new one.
    identity = tuple(map(_variable, ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"]))
    return _s3(endpoint, region, identity, for_large_write), name


_region_of = functools.cache(fs.resolve_s3_region)


@functools.cache
def _s3(endpoint: str | None, region: str, _: object, for_large_write: bool) -> fs.FileSystem:
    return fs.S3FileSystem(
        endpoint_override=endpoint and endpoint.rstrip("/"),
        region=region,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENCE_SECONDS,
        # A small write is then one request. A large one that failed to start would store nothing
        # in place of the old object, as it was closed.
        allow_delayed_open=not for_large_write,
        # Ctrl-C cannot reach Arrow's retries, but only they can send one part of a file again.
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=2)
        if for_large_write
        else fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


@functools.cache
def _gcs(emulator: str | None) -> fs.FileSystem:
    limit = datetime.timedelta(seconds=0.5)  # Time for one attempt. The retries are ours.
    if emulator is None:
        return fs.GcsFileSystem(retry_time_limit=limit)
    scheme, _, host = emulator.rstrip("/").rpartition("://")
    return fs.GcsFileSystem(
        anonymous=True, scheme=scheme or "http", endpoint_override=host, retry_time_limit=limit
    )


@functools.cache
def _hdfs(name_node: str) -> fs.FileSystem:
    _LOGGER.warning("hdfs:// paths are untested.")
    try:
        return fs.HadoopFileSystem.from_uri(f"hdfs://{name_node or 'default'}")
    except OSError as error:
        raise errors.RunError(
            f"Cannot open hdfs://{name_node} ({error}). It needs Java and Hadoop's libhdfs: set "
            "JAVA_HOME, HADOOP_HOME, and CLASSPATH to what `hadoop classpath --glob` prints."
        ) from error


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
