"""A run's status, and the runs in which no client trained."""

import dataclasses
import os
import shutil
import time

import numpy as np
import pytest

from beam_pipelines import run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tests.runs.test_resume import RELEASED, snapshot
from tfbackend import errors
from tfbackend.runs import directory, lease
from tfbackend.runs.experiment import status, training
from tfbackend.runs.experiment.status import Status
from tfbackend.tools import describe

CLIENTS = programs.numbers(3)


def launch(out, rounds, program=programs.running_total, data=CLIENTS, **arguments):
    return run_rounds(package(program), data, rounds, out, pipeline_options=INLINE, **arguments)


def test_the_status_follows_the_last_launch_that_was_not_refused(tmp_path):
    def stop(record):
        assert status.of(tmp_path) == Status("running", 1000)
        raise KeyboardInterrupt

    def fail(record):
        raise ValueError("mine")

    launch(tmp_path, 1)
    with pytest.raises(errors.InputError):
        launch(tmp_path, 5, seed=1)
    assert status.of(tmp_path) == Status("finished", 1)
    with pytest.raises(KeyboardInterrupt):
        launch(tmp_path, 1000, on_round=stop)
    assert status.of(tmp_path) == Status("stopped", 1000)
    with pytest.raises(ValueError, match="mine"):
        launch(tmp_path, 1000, on_round=fail)
    assert status.of(tmp_path) == Status("failed", 1000, "ValueError: mine")
    launch(tmp_path, 2)
    assert status.of(tmp_path) == Status("finished", 2)


def test_a_run_that_is_being_created_is_running(tmp_path):
    seen = []

    def clients():
        seen.append(describe.describe(tmp_path))
        return programs.numbers(3)

    launch(tmp_path, 2, data=clients)
    assert [seen[0][key] for key in ("status", "rounds", "target_rounds")] == ["running", 0, 2]


def test_a_launch_on_another_machine_runs_until_its_heartbeat_stops(tmp_path, monkeypatch):
    holder = dataclasses.replace(lease.Holder.this_launch(), host="elsewhere")
    monkeypatch.setattr(lease.Holder, "this_launch", lambda: holder)
    monkeypatch.setattr(lease, "_HEARTBEAT_SECONDS", 0.01)
    run, killed = tmp_path / "run", tmp_path / "killed"
    with lease.hold(directory.RunFolder(str(run)), take_over=False, target_rounds=7) as held:
        os.utime(held.file, (0, 0))
        while not os.path.exists(held.heartbeat):
            time.sleep(0.01)
        assert status.of(run) == Status("running", 7)
        shutil.copytree(run, killed, ignore=shutil.ignore_patterns("*.partial"))
    os.utime(next(killed.rglob("heartbeat")), (0, 0))
    assert status.of(killed).status == "stopped"


def test_a_run_of_version_1_is_rewritten_before_its_next_round_and_not_by_reading(tmp_path):
    out = shutil.copytree(RELEASED / "run-v1", tmp_path / "run")
    before, versions = snapshot(out), []
    facts = describe.describe(out)
    assert (facts["status"], facts["target_rounds"]) == ("stopped", None)
    assert snapshot(out) == before

    def note(folder, *arguments, commit=directory.RunFolder.commit):
        versions.append('"version": 3' in (out / "run.json").read_text())
        commit(folder, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(directory.RunFolder, "commit", note)
        assert launch(out, 3, seed=1).state() == 70
    assert versions == [True]
    assert status.of(out) == Status("finished", 3)


def spoiled(clients):
    return {name: [(x * np.nan, y) for x, y in batches] for name, batches in clients.items()}


@pytest.mark.parametrize(
    ("program", "data", "arguments", "reason"),
    [
        (programs.fed_adam, spoiled(programs.examples()), {}, "was rejected"),
        (programs.fed_adam, {"a": [], "b": []}, {}, "had no examples"),
        (programs.running_total, {"a": [-1]}, {"max_failed_fraction": 1}, "every client failed"),
    ],
)
def test_a_run_in_which_no_client_trained_fails_each_time(
    tmp_path, program, data, arguments, reason
):
    for _ in range(2):
        with pytest.raises(
            errors.RunError, match=f"No client trained in rounds 1 to 2: .*{reason}"
        ):
            launch(tmp_path, 2, program, data, **arguments)
        assert status.of(tmp_path).status == "failed"


def test_new_data_on_which_no_client_trains_fails_until_it_is_mended(tmp_path):
    good = programs.examples()
    launch(tmp_path, 1, programs.fed_adam, good | {"bad": spoiled(good)["c0"]})
    with pytest.raises(errors.RunError, match="No client trained in round 2"):
        launch(tmp_path, 2, programs.fed_adam, spoiled(good), new_data=True)
    launch(tmp_path, 3, programs.fed_adam, good, new_data=True)
    assert status.of(tmp_path) == Status("finished", 3)


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ({"aggregator": {"zeroing": {"zeroed_count": 2}}}, "zeroed"),
        ({"finalizer": {"update_non_finite": 1}}, "not finite"),
        ({"client_work": {"rejected_clients": 1, "train": {"num_examples": 3}}}, None),
        ({"num_examples": 0, "rejected_clients": 2}, None),  # A user's own names.
    ],
)
def test_a_round_is_judged_by_what_a_learning_process_reports(output, reason):
    found = training.why_none({"clients": 2, "output": output})
    assert found is None if reason is None else reason in found
