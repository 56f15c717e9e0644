"""Client ids from the names of files, for `--client_from_file`."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from tfbackend import errors, storage
from tfbackend.data.options import DataOptions
from tfbackend.data.readers.read_context import TableFile

# An extension starts with a letter, so that `10.0.0.7` and `v1.2` keep their ends.
_EXTENSIONS = re.compile(r"(.+?)(\.[a-z][a-z0-9]{0,8})??(\.(gz|gzip|bz2|xz|lzma))?", re.I | re.S)


def stem(name: str) -> str:
    """A file's name without its extension, and without that of its compression."""
    match = _EXTENSIONS.fullmatch(name)
    return match[1] if match else name


def client_of(file: TableFile, options: DataOptions) -> str:
    """The id of the client whose rows a file holds."""
    client = stem(storage.basename(file.path)).encode(errors="backslashreplace").decode()
    # macOS may keep an accent apart from its letter.
    return client if options.verbatim else unicodedata.normalize("NFC", client)


def check_distinct(files: Sequence[TableFile], options: DataOptions) -> None:
    """Refuses two files that give one id, since they could as well be two clients."""
    owners: dict[str, TableFile] = {}
    for file in files:
        client = client_of(file, options)
        if owners.setdefault(client, file).path != file.path:
            raise errors.InputError(
                f"--client_from_file gives both {owners[client].name} and {file.name} the id "
                f"{client!r}. If they are two clients, rename one. For clients with several "
                "files, put each client's in a folder named like client=ann/, and give "
                "--client_column client instead."
            )
