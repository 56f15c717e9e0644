"""Builds a wheel of the installed library, for remote workers to install as they start.

The launcher may have neither the project's source tree nor a build tool, so the wheel is put
together from the files that are running. It also brings the op libraries that are in use.
"""

from __future__ import annotations

import base64
import hashlib
import pathlib
import zipfile
from importlib import metadata

from tfbackend.graphs.op_libraries import files as op_libraries

_LIBRARY = pathlib.Path(__file__).parents[1]
_SUFFIXES = (".py", ".css")  # In a checkout, any other file may be the user's own.
_WHEEL = "Wheel-Version: 1.0\nGenerator: tfbackend\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build(folder: str) -> str:
    """Writes the wheel into `folder`, and returns its path."""
    installed = metadata.distribution("tfbackend")
    name = f"tfbackend-{installed.version}"
    files = {
        path.relative_to(_LIBRARY.parent).as_posix(): path.read_bytes()
        for path in sorted(_LIBRARY.rglob("*"))
        if path.suffix in _SUFFIXES and path.is_file()
    }
    sent = op_libraries.SENT.relative_to(_LIBRARY.parent).as_posix()
    for index, (file, library) in enumerate(sorted(op_libraries.in_use.items())):
        if not _is_from_an_index(library):
            files[f"{sent}/{index}/{library.file}"] = pathlib.Path(file).read_bytes()
    files[f"{name}.dist-info/METADATA"] = _metadata(installed).encode()
    files[f"{name}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{name}.dist-info/RECORD"
    lines = [f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()

    wheel = pathlib.Path(folder, f"{name}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return str(wheel)


def _metadata(installed: metadata.Distribution) -> str:
    import tensorflow as tf

    # An older TensorFlow may not know the ops in graphs that this one wrote.
    requirements = [*(installed.requires or []), f"tensorflow=={tf.__version__}"]
    libraries = filter(_is_from_an_index, op_libraries.in_use.values())
    requirements += sorted({library.requirement for library in libraries})
    lines = ["Metadata-Version: 2.1", "Name: tfbackend", f"Version: {installed.version}"]
    lines += [f"Requires-Dist: {line}" for line in requirements if "extra ==" not in line]
    return "\n".join(lines) + "\n"


def _is_from_an_index(library: op_libraries.OpLibrary) -> bool:
    """Whether a worker's pip can find it. Pip notes where it took any other distribution from."""
    name = library.distribution
    return bool(name) and metadata.distribution(name).read_text("direct_url.json") is None


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
