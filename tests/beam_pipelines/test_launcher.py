import email
import shutil
import zipfile

import apache_beam as beam
import pytest
import tensorflow as tf
from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions, SetupOptions

from beam_pipelines import run_rounds
from tests.rounds import programs
from tfbackend import errors
from tfbackend.beam_pipelines import flink, launcher, runners, worker_wheel

# No test here starts a job, so these addresses are never contacted.
JOB_SERVER = ["--runner=PortableRunner", "--job_endpoint=localhost:8099"]
FLINK = ["--runner=FlinkRunner", "--job_endpoint=localhost:8099"]
CLUSTER = [*FLINK, "--flink_master=flink.invalid:8081"]


def test_the_runner_is_read_from_flags_or_from_beams_options():
    assert runners.is_inline(["--direct_num_workers=2", "--runner", "inline"])
    assert runners.is_inline(PipelineOptions([], runner="inline"))
    assert not runners.is_inline(None)
    for options in (None, ["--runner=DirectRunner"], PipelineOptions([])):
        assert launcher.Launcher(options).name == "FnApiRunner"


@pytest.mark.parametrize(
    ("options", "is_remote"),
    [
        ([], False),
        (["--runner=PrismRunner"], False),
        (FLINK, False),
        ([*FLINK, "--flink_master=localhost:8081"], True),
        ([*FLINK, "--flink_master=localhost:8081", "--environment_type=PROCESS"], False),
        ([*CLUSTER, "--environment_type=EXTERNAL"], True),
        ([*CLUSTER, "--environment_type=LOOPBACK"], False),
        (JOB_SERVER, True),
    ],
)
def test_workers_in_containers_or_on_other_machines_are_remote(options, is_remote):
    assert launcher.Launcher(options).is_remote == is_remote


def test_paths_that_remote_workers_cannot_reach_are_refused_before_any_write(tmp_path):
    program = programs.package(programs.running_total)
    with pytest.raises(errors.InputError) as caught:
        run_rounds(program, "events.csv", 1, tmp_path / "run", pipeline_options=CLUSTER)
    for part in (f"--out: {tmp_path / 'run'}", "--data: events.csv", "--shared_filesystem"):
        assert part in str(caught.value)
    assert not list(tmp_path.iterdir())


def test_a_shared_filesystem_can_be_vouched_for_and_a_dry_run_writes_nothing(tmp_path, caplog):
    options = [*CLUSTER, f"--experiments={runners.SHARED_FILESYSTEM}", "--dry_run=true"]
    program = programs.package(programs.running_total)
    with caplog.at_level("INFO", "tfbackend"):
        assert run_rounds(program, "store", 2, tmp_path / "run", pipeline_options=options) is None
    assert "a job of 2 rounds for FlinkRunner" in caplog.text
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("extra", "staged"),
    [
        ([], 1),
        (["--extra_package=dist/tfbackend-9-py3-none-any.whl"], 1),
        (["--extra_package=dist/theirs.whl"], 2),
        (["--environment_config=their/image"], 0),
    ],
)
def test_remote_workers_are_sent_this_library_unless_they_have_it(extra, staged):
    with launcher.Launcher([*CLUSTER, *extra, "--save_main_session"]) as runner:
        setup = runner.pipeline(lambda pipeline: None).options.view_as(SetupOptions)
    assert len(setup.extra_packages or []) == staged
    assert not staged or "tfbackend-" in setup.extra_packages[-1]
    assert not setup.save_main_session


@pytest.mark.parametrize(
    ("extra", "outcome"),
    [
        ([], "cannot fetch tfbackend from this machine"),
        (["--environment_config=image", "--extra_package=a.whl"], "cannot fetch --extra_package"),
        (["--environment_config=image"], False),
        (["--environment_type=EXTERNAL", "--environment_config=localhost:50000"], False),
        (["--artifacts_dir=/mounted"], True),
        (["--flink_submit_uber_jar"], True),
    ],
)
def test_nothing_is_staged_where_a_cluster_cannot_fetch_it(extra, outcome, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda java: java)
    options = ["--runner=FlinkRunner", "--flink_master=flink.invalid:8081", *extra]
    with launcher.Launcher(options) as runner:
        if isinstance(outcome, str):
            with pytest.raises(errors.InputError, match=outcome):
                runner.pipeline(lambda pipeline: None)
            return
        pipeline = runner.pipeline(lambda pipeline: None)
        # As an uber jar's server does, which would have Beam choose workers in this process.
        pipeline.options.view_as(FlinkRunnerOptions).flink_master = "[auto]"
        environment = pipeline.runner.default_environment(pipeline.options)
    assert bool(list(environment.artifacts())) == outcome
    assert "Loopback" not in type(environment).__name__


@pytest.mark.parametrize(("parallelism", "shuffles"), [(2, 60), (8, 37), (32, 10)])
def test_a_job_is_shorter_the_more_peers_each_slot_has(parallelism, shuffles):
    """With Flink's default memory and four slots, each has 1,024 network buffers."""
    slot = flink.Slot(managed=128 << 20, network=32 << 20)
    assert min(slot.max_shuffles(parallelism), 60) == shuffles


def test_the_wheel_holds_the_running_code_and_pins_tensorflow(tmp_path):
    with zipfile.ZipFile(worker_wheel.build(str(tmp_path))) as wheel:
        with open(launcher.__file__, "rb") as source:
            assert wheel.read("tfbackend/beam_pipelines/launcher.py") == source.read()
        [name] = [name for name in wheel.namelist() if name.endswith("/METADATA")]
        requirements = email.message_from_bytes(wheel.read(name)).get_all("Requires-Dist")
    assert f"tensorflow=={tf.__version__}" in requirements
    assert not any("pytest" in requirement for requirement in requirements)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runner=DataflowRunner", "--project=p"], "needs --region=REGION --temp_location="),
        (
            ["--runner=DataflowRunner", "--project=p", "--region=r", "--temp_location=/tmp/x"],
            "--temp_location must be gs://",
        ),
        (["--runner=PortableRunner"], "needs --job_endpoint"),
        (["--runner=FlinkRunner", "--flink_job_server_jar=no.jar"], "no.jar, which does not exist"),
        (["--runner=FlinkRunner", "--job_server_java_launcher=no-java"], "Install Java 17"),
        (["--s3_endpoint_url=http://localhost:9000"], "--s3_endpoint_url would.*AWS_ENDPOINT_URL"),
        (["--hdfs_host=name-node"], "hdfs://HOST:PORT"),
        (["--streaming"], "batch jobs"),
        (["--template_location=template"], "cannot follow a job"),
        (["--direct_num_workers=many"], "Beam refused its options"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(options, message):
    with pytest.raises(errors.InputError, match=message):
        launcher.Launcher(options)


@pytest.mark.parametrize("kind", [errors.InputError, errors.RunError])
def test_a_workers_error_keeps_its_kind_and_loses_its_traceback(kind):
    def fail(element):
        raise kind("One line.\nAnd another.")

    options = ["--direct_running_mode=multi_threading"]
    with pytest.raises(kind) as caught, launcher.Launcher(options) as runner:
        runner.run(lambda pipeline: pipeline | beam.Impulse() | beam.Map(fail))
    assert str(caught.value) == "One line.\nAnd another."
