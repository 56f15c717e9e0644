"""Installs the servers that these tests start into a cache folder. Needs Go, Maven and Java.

Run it as `python -m tests.runners.install`. TFBACKEND_RUNNERS names another folder.
"""

import collections
import hashlib
import os
import pathlib
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata

CACHE = pathlib.Path(
    os.environ.get("TFBACKEND_RUNNERS", pathlib.Path.home() / ".cache" / "tfbackend-runners")
)
POM = pathlib.Path(__file__).with_name("pom.xml")
FLINK_VERSION = "1.20.5"
# These serve Beam's Java code on Google Cloud.
UNUSED_JARS = ("conscrypt", "grpc-netty-shaded", "grpc-xds", "proto-google-cloud-monitoring")
JARS_OWN_FILE = re.compile(r"^META-INF/[^/]+\.(MF|SF|RSA|DSA|LIST)$|module-info\.class$")
JOB_SERVER_CLASS = "org.apache.beam.runners.flink.FlinkJobServerDriver"


def prism():
    """The path of Prism's binary, at the version of the installed Beam."""
    module = "github.com/apache/beam/sdks/v2/go/cmd/prism"
    return _go_program(module, metadata.version("apache-beam"))


def flink_job_server():
    """The path of a jar for --flink_job_server_jar, made of the jars in pom.xml."""
    folder = CACHE / f"flink-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    jar = folder / "beam-flink-job-server.jar"
    if not jar.exists():
        goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
        goal += [f"-DoutputDirectory={folder / 'lib'}"]
        subprocess.run(["mvn", "-B", "-q", "-f", POM, *goal], check=True)
        parts = [path for path in folder.glob("lib/*.jar") if not path.name.startswith(UNUSED_JARS)]
        _join_jars(sorted(parts), folder / "draft.jar")
        (folder / "draft.jar").rename(jar)
    return jar


def _join_jars(parts, path):
    """The server uploads each of its jars with every job, at about a tenth of a second each."""
    manifest = f"Manifest-Version: 1.0\nMain-Class: {JOB_SERVER_CLASS}\nMulti-Release: true\n"
    services, written = collections.defaultdict(bytes), set()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as joined:
        joined.writestr("META-INF/MANIFEST.MF", manifest)
        for part in parts:
            with zipfile.ZipFile(part) as jar:
                for name in jar.namelist():
                    if re.fullmatch("META-INF/services/.+", name):
                        services[name] += jar.read(name) + b"\n"
                    elif name not in written and not JARS_OWN_FILE.search(name):
                        joined.writestr(name, jar.read(name))
                        written.add(name)
        for name, providers in services.items():
            joined.writestr(name, providers)


def flink():
    """The folder of Flink's own jars, from the package that Flink publishes for Python."""
    folder = CACHE / f"flink-{FLINK_VERSION}"
    if not folder.exists():
        options = ["--quiet", "--no-deps", "--target", folder]
        package = f"apache-flink-libraries=={FLINK_VERSION}"
        subprocess.run([sys.executable, "-m", "pip", "install", *options, package], check=True)
    return folder / "pyflink" / "lib"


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
    print(flink())
    print(flink_job_server())
