"""Installs Prism and Beam's Flink job server into a cache folder, once. Needs Go, Maven and Java.

Run it as `python -m tests.runners.install`. TFBACKEND_RUNNERS names another folder.
"""

import hashlib
import os
import pathlib
import subprocess
import sys
import textwrap
import zipfile
from importlib import metadata

CACHE = pathlib.Path(
    os.environ.get("TFBACKEND_RUNNERS", pathlib.Path.home() / ".cache" / "tfbackend-runners")
)
POM = pathlib.Path(__file__).with_name("pom.xml")
FLINK_VERSION = "1.20.5"
JOB_SERVER_CLASS = "org.apache.beam.runners.flink.FlinkJobServerDriver"


def prism():
    """The path of Prism's binary, at the version of the installed Beam."""
    version = metadata.version("apache-beam")
    binary = CACHE / f"prism-{version}" / "prism"
    if not binary.exists():
        module = f"github.com/apache/beam/sdks/v2/go/cmd/prism@v{version}"
        environment = {**os.environ, "GOBIN": str(binary.parent)}
        subprocess.run(["go", "install", module], env=environment, check=True)
    return binary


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


def flink():
    """The folder of Flink's own jars, from the package that Flink publishes for Python."""
    folder = CACHE / f"flink-{FLINK_VERSION}"
    if not folder.exists():
        options = ["--quiet", "--no-deps", "--target", folder]
        package = f"apache-flink-libraries=={FLINK_VERSION}"
        subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True)
    return folder / "pyflink" / "lib"


if __name__ == "__main__":
    print(prism())
    print(flink())
    print(flink_job_server())
