"""Real runners. One that cannot be installed fails its tests; none is skipped."""

import os
import sys

import pytest

from tests.runners import install
from tests.servers import buckets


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
def runner_options():
    """Beam's flags for each runner, by name. Flink's workers are processes of their own."""
    return {
        "embedded": [],
        "processes": ["--direct_num_workers=2", "--direct_running_mode=multi_processing"],
        "prism": ["--runner=PrismRunner", f"--prism_location={install.prism()}"],
        "flink": [
            "--runner=FlinkRunner",
            f"--flink_job_server_jar={install.flink_job_server()}",
            "--job_server_jvm_property=-XX:TieredStopAtLevel=1",  # It starts sooner.
            "--parallelism=2",
            "--sdk_worker_parallelism=2",
            "--experiments=use_loopback_process_worker",
        ],
    }
