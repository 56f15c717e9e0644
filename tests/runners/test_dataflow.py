"""Dataflow, as far as it can be checked with no account: options, staging and the job's graph."""

import socket
import subprocess
import sys
import threading

import google.auth
import keras
import pytest
from apache_beam.runners.dataflow import dataflow_runner

from beam_pipelines import DataOptions, evaluate, partition, predict, run_rounds
from tests.learning import small_models
from tests.rounds import programs
from tfbackend import errors
from tfbackend.beam_pipelines import worker_wheel
from tfbackend.beam_pipelines.launcher import Launcher
from tfbackend.tools import main

DRY_RUN = [
    "--runner=DataflowRunner",
    "--project=example-project",
    "--region=europe-west1",
    "--temp_location=gs://example-bucket/tmp",
    "--dry_run=true",
]
STORE, OUT = "gs://example-bucket/store", "gs://example-bucket/run"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Any look for credentials, a name or a connection fails the test before it is made."""
    attempts = []

    def refuse(*arguments, **keywords):
        attempts.append(arguments)
        pytest.fail("A dry run must stay on this machine.")

    for owner, name in [
        (socket.socket, "connect"),
        (socket.socket, "connect_ex"),
        (socket, "getaddrinfo"),
        (google.auth, "default"),
    ]:
        monkeypatch.setattr(owner, name, refuse)
    yield
    assert not attempts


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that Dataflow's runner has built."""
    built = []
    run_pipeline = dataflow_runner.DataflowRunner.run_pipeline

    def recording(*arguments):
        result = run_pipeline(*arguments)
        built.append(result.job)
        return result

    monkeypatch.setattr(dataflow_runner.DataflowRunner, "run_pipeline", recording)
    return built


def wide_model():
    return small_models.wrap(
        keras.Sequential([keras.Input([2]), keras.layers.Dense(1_000_000), keras.layers.Dense(1)])
    )


def test_the_command_stages_our_wheel_and_submits_nothing(tmp_path, jobs, capsys):
    programs.package(programs.fed_adam).save(tmp_path / "package")
    words = ["run", str(tmp_path / "package"), "--data", STORE, "--out", OUT, "--rounds", "3"]
    assert main.main([*words, *DRY_RUN]) == 0
    assert "Dry run: a job of 3 rounds for DataflowRunner" in capsys.readouterr().err
    [environment] = jobs[0].proto_pipeline.components.environments.values()
    assert any(b"tfbackend-" in artifact.role_payload for artifact in environment.dependencies)


def test_the_graph_is_small_whatever_the_model_and_the_number_of_rounds(jobs):
    for program in (programs.fed_adam(), small_models.fed_avg(wide_model)):
        run_rounds(program, STORE, 2, OUT, pipeline_options=DRY_RUN)
    small, wide = (job.proto_pipeline.ByteSize() for job in jobs)
    assert wide == pytest.approx(small, rel=0.02)

    run_rounds(
        programs.package(programs.fed_adam),
        STORE,
        100_000,
        OUT,
        evaluation=programs.package(programs.fed_eval),
        eval_data=STORE,
        rounds_per_job=100_000,
        pipeline_options=DRY_RUN,
    )
    assert jobs[-1].proto_pipeline.ByteSize() < 10_000_000


def test_nothing_of_the_users_script_is_pickled(monkeypatch, jobs):
    script = sys.modules["__main__"]
    monkeypatch.setattr(script, "model", small_models.linear_network(), raising=False)
    monkeypatch.setattr(script, "lock", threading.Lock(), raising=False)
    run_rounds(programs.fed_adam(), STORE, 1, OUT, pipeline_options=DRY_RUN)
    [environment] = jobs[0].proto_pipeline.components.environments.values()
    assert not any(b"main_session" in item.role_payload for item in environment.dependencies)


@pytest.mark.parametrize(("data", "out"), [("store", OUT), (STORE, "run")])
def test_local_paths_are_refused(jobs, data, out):
    with pytest.raises(errors.InputError, match=r"(?s)cannot reach.*Use gs:// paths"):
        run_rounds(programs.package(programs.fed_adam), data, 1, out, pipeline_options=DRY_RUN)
    assert not jobs


def test_predict_needs_only_its_table_and_its_output_in_a_bucket(tmp_path, jobs):
    program, clients = programs.package(programs.fed_adam), programs.examples(2)
    run = run_rounds(program, clients, 0, tmp_path / "run", pipeline_options=programs.INLINE)
    table = "gs://example-bucket/new.csv"
    assert predict(run, table, f"{OUT}.csv", pipeline_options=DRY_RUN) is None
    assert jobs[0].proto_pipeline.ByteSize() < 1_000_000
    with pytest.raises(errors.InputError, match=r"(?s)cannot reach.*output: .*out\.csv"):
        predict(run, table, "out.csv", pipeline_options=DRY_RUN)


def test_dataflow_checks_the_jobs_of_evaluate_and_partition(tmp_path, jobs):
    program, clients = programs.package(programs.fed_adam), programs.examples(2)
    run = run_rounds(program, clients, 0, tmp_path / "run", pipeline_options=programs.INLINE)
    assert evaluate(run, STORE, scratch=OUT, pipeline_options=DRY_RUN) is None
    assert len(jobs) == 1
    options = DataOptions(client_column="user")
    partition("gs://example-bucket/t.csv", STORE, options, pipeline_options=DRY_RUN)
    assert len(jobs) == 2


def test_a_submitted_job_is_shown_with_its_page_in_the_console():
    job = dataflow_runner.dataflow_api.Job(id="2026-01-01_1")
    line = Launcher(DRY_RUN)._locate(None, dataflow_runner.DataflowPipelineResult(job, None))
    assert line == (
        "Dataflow job 2026-01-01_1: https://console.cloud.google.com/dataflow/jobs/"
        "europe-west1/2026-01-01_1?project=example-project"
    )


def test_the_staged_wheel_installs_and_holds_what_workers_import(tmp_path):
    wheel = worker_wheel.build(str(tmp_path))
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-index",
        "--target",
        tmp_path / "site",
        wheel,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    modules = "tfbackend.runs.steps, tfbackend.beam_pipelines.transforms as t"
    script = f"import {modules}; print(t.__file__)"
    found = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site", text=True
    )
    assert found.startswith(str(tmp_path / "site"))
