"""Writes and reads a package's files, with their checksums. Links out of it are refused."""

from __future__ import annotations

import hashlib
import json
import os
import pathlib
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from google.protobuf import json_format, message, text_format

from tfbackend import errors, storage
from tfbackend.folders import FolderKind
from tfbackend.formats import Format

FORMAT = Format("package", version=3)

MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"  # In the format of `sha256sum`, which can check a package too.
ROUND_TYPE = "round_type.pb"
GRAPPLER_CONFIG = "grappler_config.pbtxt"
ORIGIN = "origin.json"  # What `--set` gave the program. Only a record, so it has no checksum.

_GRAPH = r"graphs/[a-z0-9_]+\.pb"
_CHECKED_FILE = "|".join([_GRAPH, *map(re.escape, (MANIFEST, ROUND_TYPE, GRAPPLER_CONFIG))])
_CHECKSUM_LINE = re.compile(rf"(?P<digest>[0-9a-f]{{64}})  (?P<name>{_CHECKED_FILE})\n")
_MAX_FILE_BYTES = 2**31  # No protocol buffer is larger.
_PARSE_ERRORS = (
    ValueError,
    NotImplementedError,
    message.DecodeError,
    json_format.ParseError,
    text_format.ParseError,
)
_Parsed = TypeVar("_Parsed")

_ANY_FILE = re.compile(f"{_CHECKED_FILE}|{CHECKSUMS}|{re.escape(ORIGIN)}")

FOLDER = FolderKind(FORMAT, _ANY_FILE, MANIFEST, CHECKSUMS)


def graph_file(role: str) -> str:
    return f"graphs/{role}.pb"


def is_package(path: storage.Path) -> bool:
    """Whether a folder was written as a package. It may have been damaged since."""
    return any(storage.is_file(storage.join(path, name)) for name in (CHECKSUMS, ROUND_TYPE))


def write(path: storage.Path, files: Mapping[str, bytes]) -> None:
    """Writes the files and their checksums, in place of any package at `path`."""
    lines = [f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)]
    with FOLDER.writing(path) as draft:
        for name, data in {**files, CHECKSUMS: "".join(lines).encode()}.items():
            storage.write_bytes(storage.join(draft, name), data, durable=True)


class Reader:
    """Reads a package's files, each checked against its checksum. Raises `InputError`."""

    def __init__(self, path: storage.Path) -> None:
        self._path = os.fspath(path)
        if not is_package(path):
            found = "is not a package" if storage.exists(path) else "does not exist"
            raise errors.InputError(
                f"{self._path} {found}. Make one with `tfbackend package PROGRAM --out PACKAGE`."
            )
        # A later format may change everything else, so its version is read first.
        self._check_version()
        self._digests = self._read_checksums()

    def read(self, name: str) -> bytes:
        data = self._read_unchecked(name)
        if name not in self._digests:
            raise self.damaged(name, f"has no line in {CHECKSUMS}")
        if hashlib.sha256(data).hexdigest() != self._digests[name]:
            raise self.damaged(name, f"does not match its checksum in {CHECKSUMS}")
        return data

    def check_all(self) -> None:
        """Checks every file against its checksum."""
        for name in self._digests:
            self.read(name)

    def has(self, name: str) -> bool:
        """Whether the package was written with that file."""
        return name in self._digests

    def parse(self, name: str, parser: Callable[[bytes], _Parsed]) -> _Parsed:
        """Reads a file with `parser`, whose errors count as damage to the file."""
        data = self.read(name)
        try:
            return parser(data)
        except _PARSE_ERRORS as error:
            raise self.damaged(name, f"cannot be read ({str(error)[:200]})") from None

    def damaged(self, name: str, fault: str) -> errors.DamageError:
        """The error for a file that is not as it was written."""
        return errors.DamageError(
            f"The package {self._path} is damaged: {name} {fault}. "
            "Copy it again, or package the program again."
        )

    def _check_version(self) -> None:
        data = self._read_unchecked(MANIFEST)
        try:
            version = int(json.loads(data)["format_version"])
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise self.damaged(MANIFEST, "gives no format version") from None
        FORMAT.check_version(self._path, version)

    def _read_checksums(self) -> dict[str, str]:
        digests = {}
        text = self._read_unchecked(CHECKSUMS).decode("ascii", "replace")
        for number, line in enumerate(text.splitlines(keepends=True), 1):
            match = _CHECKSUM_LINE.fullmatch(line)
            if match is None:
                raise self.damaged(CHECKSUMS, f"names no file of a package on line {number}")
            digests[match["name"]] = match["digest"]
        return digests

    def _read_unchecked(self, name: str) -> bytes:
        file = storage.join(self._path, name)
        if storage.is_local(file):
            inside = pathlib.Path(os.path.realpath(self._path))
            if inside not in pathlib.Path(os.path.realpath(file)).parents:
                raise self.damaged(name, "is a link to a file outside the package")
        if (found := storage.stat(file)) is None:
            raise self.damaged(name, "is missing")
        if found.size >= _MAX_FILE_BYTES:
            raise self.damaged(name, "is larger than any file that we write")
        return storage.read_bytes(file)
