"""Which jobs are submitted again, how often, and that a lost one does no harm."""

import collections
import errno
import pathlib
import threading

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from beam_pipelines import load_run, run_rounds
from tests.rounds import programs
from tests.servers.buckets import free_ports
from tfbackend import errors, storage
from tfbackend.beam_pipelines import beam_jobs, failures, launcher, resubmissions
from tfbackend.rounds import jobs, steps
from tfbackend.runs import directory, plan

AGAIN = "Submitting the job again"
OUTAGE = ConnectionError(errno.ECONNABORTED, "The bucket has not answered", "s3://bucket/file")


@pytest.fixture(autouse=True)
def one_resubmission(monkeypatch):
    monkeypatch.setattr(resubmissions, "PAUSE_SECONDS", (0,))


@pytest.fixture
def outages(monkeypatch):
    """By round, how often a worker loses the bucket between its checkpoint and its marker."""
    counts, publish = collections.Counter(), storage.publish

    def failing(draft, path):
        if counts[number := int(pathlib.Path(path).stem)]:
            counts[number] -= 1
            raise OUTAGE
        publish(draft, path)

    monkeypatch.setattr(storage, "publish", failing)
    return counts


def launch(out, rounds, **arguments):
    program = programs.package(programs.noisy_total)
    return run_rounds(program, programs.numbers(), rounds, out, clients_per_round=3, **arguments)


def test_a_lost_round_is_drawn_again_as_it_was_and_progress_renews_the_count(
    tmp_path, outages, caplog
):
    outages.update([2, 3])
    seen = []
    launch(tmp_path, 3, on_round=lambda record: seen.append(record["round"]))
    assert seen == [1, 2, 3]
    assert caplog.text.count(f"s3://bucket/file. {AGAIN} in 0 s (1 of 1).") == 2
    # Another cohort or other noise would have left a second checkpoint for its round.
    assert len(list((tmp_path / directory.CHECKPOINTS).iterdir())) == 4
    assert not (tmp_path / directory.DISCARDED).exists()


def test_losses_with_no_progress_end_the_run(tmp_path, outages):
    outages[2] = 3
    with pytest.raises(errors.RunError, match=r"(?s)^Round 2 failed. The bucket.*tried 2 times"):
        launch(tmp_path, 3)
    assert (outages[2], load_run(tmp_path).rounds) == (1, 1)


def test_a_job_that_was_given_up_commits_nothing(tmp_path, outages, monkeypatch):
    chains, make = [], plan.RunPlan.steps

    def recording(self, numbers, job_folder=None):
        if job_folder is not None:
            if chains:  # The first job comes back to life just before the second starts.
                with pytest.raises(errors.RunError, match="stopped"):
                    steps.run_inline(chains[0])
                assert load_run(tmp_path).rounds == 0
            chains.append(list(make(self, numbers, job_folder)))
        return make(self, numbers, job_folder)

    monkeypatch.setattr(plan.RunPlan, "steps", recording)
    outages[1] = 1
    assert launch(tmp_path, 1).rounds == 1
    assert len(chains) == 2


@pytest.mark.parametrize(("error", "attempts"), [(OUTAGE, 2), (ZeroDivisionError("ours"), 1)])
def test_any_job_is_submitted_again_unless_its_code_failed(tmp_path, error, attempts):
    def fail(element):
        with (tmp_path / "attempts").open("a") as file:
            file.write("x")
        raise error

    with pytest.raises(errors.RunError, match=type(error).__name__), launcher.Launcher() as runner:
        runner.run(lambda pipeline: pipeline | beam.Impulse() | beam.Map(fail))
    assert (tmp_path / "attempts").read_text() == "x" * attempts


def test_a_job_manager_that_is_away_is_asked_again_and_then_named(caplog):
    master = f"127.0.0.1:{free_ports(1)[0]}"
    options = ["--runner=FlinkRunner", f"--flink_master={master}", "--job_endpoint=localhost:1"]
    with (
        pytest.raises(errors.RunError, match=f"JobManager does not answer at http://{master}"),
        launcher.Launcher([*options, "--environment_type=LOOPBACK"]) as runner,
    ):
        runner.run(lambda pipeline: pipeline | beam.Impulse())
    assert caplog.text.count(AGAIN) == 1


def test_a_job_that_is_stopped_as_it_is_staged_is_cancelled_once_it_exists(monkeypatch):
    staged, cancelled = threading.Event(), threading.Event()

    class Result(beam.runners.runner.PipelineResult):
        def cancel(self):
            cancelled.set()

    class SlowRunner(beam.runners.PipelineRunner):
        def run_pipeline(self, pipeline, options):
            staged.wait()
            return Result("CANCELLED")

    monkeypatch.setattr(jobs, "_STOP_SECONDS", 0)
    pipeline = beam.Pipeline(SlowRunner(), PipelineOptions([]))
    job = beam_jobs.BeamJob(pipeline, locate=lambda result: "somewhere")
    job.stop()
    staged.set()
    job.wait()
    assert cancelled.is_set()


HARNESS = (
    "java.lang.RuntimeException: Error received from SDK harness for instruction 9: "
    'Traceback (most recent call last):\n  File "sdk_worker.py", line 316, in _execute\n'
)


@pytest.mark.parametrize(
    ("cause", "is_transient", "message"),
    [
        ("org.apache.pekko.pattern.AskTimeoutException: Ask timed out on", True, "Ask timed out"),
        (
            "org.apache.flink.runtime.jobmanager.scheduler.NoResourceAvailableException: Could not",
            True,
            "fewer free slots than --parallelism",
        ),
        (f"{HARNESS}RuntimeError: Channel closed prematurely.", True, "closed prematurely"),
        (f"{HARNESS}tfbackend.errors.TransientError: Away. [while running 'a']", True, "^Away.$"),
        (f"{HARNESS}KeyError: 'x' [while running 'a']", False, "^The job failed: KeyError: 'x'$"),
        (f"{HARNESS}ModuleNotFoundError: No module named 'tfbackend'", False, "Install this"),
        ("java.io.IOException: Insufficient number of network buffers", False, "--rounds_per_job"),
        ("java.lang.ClassCastException: cannot assign instance", False, "cannot assign"),
        ("org.apache.flink.runtime.client.JobCancellationException: Job was", False, "cancelled"),
    ],
)
def test_a_runners_words_tell_a_loss_from_a_fault(cause, is_transient, message):
    error = failures.as_our_error(RuntimeError(f"Pipeline job_1 failed in state FAILED: {cause}"))
    assert isinstance(error, errors.TransientError) == is_transient
    assert "Traceback" not in str(error)
    with pytest.raises(errors.RunError, match=message):
        raise error
