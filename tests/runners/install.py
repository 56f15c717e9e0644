"""Installs Prism and Beam's Flink job server into a cache folder, once. Needs Go, Maven and Java.

Run it as `python -m tests.runners.install`. TFBACKEND_RUNNERS names another folder.
"""

import hashlib
import os
import pathlib
import shutil
import subprocess
import textwrap
import zipfile
from importlib import metadata

CACHE = pathlib.Path(
    os.environ.get("TFBACKEND_RUNNERS", pathlib.Path.home() / ".cache" / "tfbackend-runners")
)
POM = pathlib.Path(__file__).with_name("pom.xml")
JOB_SERVER_CLASS = "org.apache.beam.runners.flink.FlinkJobServerDriver"


def prism():
    """The path of Prism's binary, at the version of the installed Beam."""
    module = "github.com/apache/beam/sdks/v2/go/cmd/prism"
    return _go_program(module, metadata.version("apache-beam"))


def flink_job_server():
    """The path of a jar for --flink_job_server_jar, which lists the jars in pom.xml."""
    folder = CACHE / f"flink-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    jar = folder / "job-server.jar"
    if jar.exists():
        return jar
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
    subprocess.run(
        ["mvn", "-B", "-q", "-f", POM, *goal, f"-DoutputDirectory={folder / 'lib'}"], check=True
    )
    class_path = " ".join(f"lib/{path.name}" for path in sorted(folder.glob("lib/*.jar")))
    # A manifest's lines hold 72 bytes, and go on after a space.
    pieces = textwrap.wrap(f"Class-Path: {class_path}", 70, drop_whitespace=False)
    manifest = f"Manifest-Version: 1.0\nMain-Class: {JOB_SERVER_CLASS}\n" + "\n ".join(pieces)
    with zipfile.ZipFile(jar, "w") as archive:
        archive.writestr("META-INF/MANIFEST.MF", manifest + "\n")
    return jar


def seaweedfs():
    """The path of SeaweedFS, an S3 server: the one on PATH, or else conda-forge's."""
    prefix = CACHE / "seaweedfs"
    binary = pathlib.Path(shutil.which("weed") or prefix / "bin" / "weed")
    if not binary.exists():
        create = ["create", "--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
        subprocess.run(["micromamba", *create, "seaweedfs=4"], check=True)
    return binary


def gcs_emulator():
    """The path of fake-gcs-server."""
    return _go_program("github.com/fsouza/fake-gcs-server", "1.56.1")


def _go_program(module, version):
    name = module.rpartition("/")[2]
    binary = CACHE / f"{name}-{version}" / name
    if not binary.exists():
        environment = {**os.environ, "GOBIN": str(binary.parent)}
        subprocess.run(["go", "install", f"{module}@v{version}"], env=environment, check=True)
    return binary


if __name__ == "__main__":
    print(seaweedfs())
    print(gcs_emulator())
    print(prism())
    print(flink_job_server())
