"""Real runners. One that cannot be installed fails its tests; none is skipped."""

import contextlib
import os
import sys

import pytest

from tests.runners import flink_cluster, install
from tests.servers import buckets


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One of pytest's workers takes every test of the cluster, so that only one is started."""
    for item in items:
        if "cluster" in item.fixturenames or item.name.endswith("[flink]"):
            item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(autouse=True, scope="session")
def workers_environment():
    """Beam starts its worker processes as plain `python`, which must be this one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
        patch.setenv("NO_GCE_CHECK", "true")  # Google's libraries then ask no metadata server.
        yield


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """SeaweedFS, to which every s3:// path leads."""
    with buckets.seaweedfs(install.seaweedfs(), tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def gcs(tmp_path_factory):
    """An emulator, to which every gs:// path leads."""
    with buckets.fake_gcs_server(install.gcs_emulator(), tmp_path_factory.mktemp("gcs")) as server:
        yield server


@pytest.fixture(scope="session")
def cluster(s3, tmp_path_factory):
    """A Flink cluster, whose workers reach the S3 server."""
    folders = map(tmp_path_factory.mktemp, ["flink", "launcher"])
    with contextlib.closing(flink_cluster.FlinkCluster(*folders)) as started:
        started.start()
        yield started


@pytest.fixture
def options(runner, request):
    """Beam's flags for the runner that the test is parametrized with."""
    if runner == "flink":
        cluster = request.getfixturevalue("cluster")
        return [
            *("--runner=FlinkRunner", f"--flink_master={cluster.master}", "--parallelism=2"),
            f"--job_endpoint={cluster.job_endpoint}",
            *("--environment_type=EXTERNAL", f"--environment_config={cluster.pool}"),
        ]
    if runner == "prism":
        return ["--runner=PrismRunner", f"--prism_location={install.prism()}"]
    processes = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
    return {"embedded": [], "processes": processes}[runner]
