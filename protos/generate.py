"""Generates tfbackend/protos from protos/*.proto.

Run `python protos/generate.py` after changing a .proto file. With `--check` nothing is written,
and the exit status is 1 if the generated code is stale.
"""

import argparse
import importlib.resources
import re
import sys
import tempfile
from pathlib import Path

from grpc_tools import protoc

SOURCES = Path(__file__).resolve().parent
PACKAGE = "tfbackend/protos"
TARGET = SOURCES.parent / PACKAGE

# protoc makes its output refuse any runtime older than itself, though the code uses only the
# builder API that every supported runtime has.
_VERSION_CHECK = re.compile(
    r"^# Protobuf Python Version:.*\n"
    r"|^from google.protobuf import runtime_version.*\n"
    r"|^_runtime_version.ValidateProtobufRuntimeVersion\([^)]*\)\n",
    re.MULTILINE,
)


def generate() -> dict[str, str]:
    """The text of each generated file, by name."""
    with tempfile.TemporaryDirectory() as folder:
        status = protoc.main(
            [
                "protoc",
                f"--proto_path={PACKAGE}={SOURCES}",
                f"--proto_path={importlib.resources.files('grpc_tools') / '_proto'}",
                f"--python_out={folder}",
                f"--pyi_out={folder}",
                *(f"{PACKAGE}/{source.name}" for source in sorted(SOURCES.glob("*.proto"))),
            ]
        )
        if status:
            sys.exit(status)
        files = (Path(folder) / PACKAGE).iterdir()
        return {file.name: _VERSION_CHECK.sub("", file.read_text("utf-8")) for file in files}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only report stale files")
    check = parser.parse_args().check
    wanted = generate()
    present = {file.name: file.read_text("utf-8") for file in TARGET.glob("*_pb2.py*")}
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if check and stale:
        print(f"Stale: {', '.join(stale)}. Run `python protos/generate.py`.", file=sys.stderr)
        return 1
    for name in stale:
        if name in wanted:
            (TARGET / name).write_text(wanted[name], "utf-8")
        else:
            (TARGET / name).unlink()
    return 0


if __name__ == "__main__":
    sys.exit(main())
