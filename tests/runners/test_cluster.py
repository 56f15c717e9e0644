"""The manual's commands, in fresh processes, on a Flink cluster with every file in S3."""

import contextlib
import os
import pathlib
import re
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest
import tensorflow as tf

from beam_pipelines import DataOptions, load_run, partition, run_rounds
from tests import doc_pages
from tests.rounds import programs
from tests.runners import flink_cluster, install
from tests.runners.flink_cluster import wait_until
from tfbackend import errors, storage
from tfbackend.data.store import ClientStore

TIMEOUT_SECONDS = 900
AGAIN = "Submitting the job again"


def documented(comment, placeholders):
    """The commands in that block of docs/deploy.md, each as the words after `tfbackend`."""
    blocks = doc_pages.blocks(doc_pages.ROOT / "docs" / "deploy.md")
    [code] = [block.code for block in blocks if block.comment == comment]
    placeholders = placeholders | {"JAR": str(install.flink_job_server())}
    code = re.sub("|".join(placeholders), lambda found: placeholders[found[0]], code)
    return doc_pages.command_lines(code)


class Command:
    """A command in a process of its own, with `folder` as its working and temporary folder."""

    def __init__(self, words, folder):
        self._log = folder / "stderr"
        variables = {"TMPDIR": str(folder), "PYTHONPATH": str(doc_pages.ROOT)}
        variables["JDK_JAVA_OPTIONS"] = flink_cluster.QUICK_START
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "tfbackend", *words],
                cwd=folder,
                env=os.environ | variables,
                stderr=log,
                start_new_session=True,
            )

    @property
    def stderr(self):
        return self._log.read_text()

    def wait_for(self, condition, what):
        wait_until(lambda: condition() or self.process.poll() is not None, what)
        assert condition(), self.stderr

    def finish(self, status=0):
        assert self.process.wait(TIMEOUT_SECONDS) == status, self.stderr
        assert not re.search(r"Traceback|^\s+at |Exception in thread", self.stderr, re.MULTILINE)
        with pytest.raises(ProcessLookupError):  # Its job server has ended too.
            os.killpg(self.process.pid, 0)
        return self.stderr

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Deployment:
    """A folder in the bucket with a package and tables, and the inline runner's answers."""

    def __init__(self, cluster, s3, local, stack):
        self.bucket, self._hidden, self._stack = s3.new_folder(), cluster.hidden, stack
        self._local, self._package = local, programs.package(programs.running_total)
        self._package.save(f"{self.bucket}/package")
        for part in range(3):
            rows = "".join(f"u{row % 40},{(row + part) % 7}\n" for row in range(60))
            storage.write_bytes(f"{self.bucket}/events/{part}.csv", f"user,n\n{rows}".encode())
        addresses = {"HOST:8081": cluster.master, "localhost:50000": cluster.pool}
        self.commands = documented("tested on a cluster", addresses | {"s3://BUCKET": self.bucket})

    def start(self, words):
        folder = pathlib.Path(tempfile.mkdtemp(dir=self._hidden))
        return self._stack.enter_context(contextlib.closing(Command(words, folder)))

    def start_short_run(self, rounds):
        """The manual's run, with one slot on each TaskManager."""
        self.partition_inline(f"{self.bucket}/store")
        return self.start([*self.commands[1], f"--rounds={rounds}", "--parallelism=2"])

    def partition_inline(self, out):
        tables, options = f"{self.bucket}/events/*.csv", DataOptions(client_column="user")
        return partition(tables, out, options, pipeline_options=programs.INLINE)

    def check_run(self, rounds):
        """Compares the run with the inline runner's, and returns its state."""
        store = self.partition_inline(self._local / "store")
        arguments = {"clients_per_round": 10, "seed": 1, "pipeline_options": programs.INLINE}
        expected = run_rounds(self._package, store, rounds, self._local / "run", **arguments)
        actual = load_run(f"{self.bucket}/run")
        assert ClientStore.open(f"{self.bucket}/store").fingerprint == (
            ClientStore.open(store).fingerprint
        )
        assert programs.log(actual.path) == programs.log(expected.path)
        assert actual.state() == expected.state()
        assert not {"discarded", "leases", "scratch"} & set(storage.list_names(actual.path))
        return expected.state()


@pytest.fixture
def deployment(cluster, s3, tmp_path):
    with contextlib.ExitStack() as stack:
        stack.callback(cluster.start)  # Replaces whatever a failed test has left dead.
        yield Deployment(cluster, s3, tmp_path, stack)


def jobs_shown(stderr, cluster):
    page = rf"^Flink job (\w+): http://{cluster.master}/#/job/\1/overview$"
    return re.findall(page, stderr, re.MULTILINE)


def test_the_manuals_commands_give_the_inline_runners_state(deployment, cluster, tmp_path):
    printed = [deployment.start(words).finish() for words in deployment.commands]
    assert AGAIN not in "".join(printed)
    assert "Starting rounds 1 to 18 " in printed[1]
    assert "Starting rounds 41 to 42 " in printed[2]
    states = cluster.job_states()
    assert [states[job] for job in jobs_shown("".join(printed), cluster)] == ["FINISHED"] * 5

    expected = deployment.check_run(42)
    for name in storage.file_stats(f"{deployment.bucket}/model"):
        data = storage.read_bytes(f"{deployment.bucket}/model/{name}")
        storage.write_bytes(tmp_path / "model" / name, data)
    assert tf.saved_model.load(tmp_path / "model").signatures["state"]()["state"] == expected


def test_a_run_outlives_a_task_manager_and_then_its_job_server(deployment, cluster):
    """A worker of each lost job lives on, and is let go only when the run is past its round."""
    with cluster.holding(6) as is_at_round_6:
        with cluster.holding(2) as is_at_round_2, cluster.holding(4) as is_at_round_4:
            command = deployment.start_short_run(6)
            command.wait_for(is_at_round_2, "round 2")
            cluster.kill("taskmanager-0")
            cluster.start()

            command.wait_for(is_at_round_4, "round 4")
            [orphan] = [job for job, state in cluster.job_states().items() if state == "RUNNING"]
            children = psutil.Process(command.process.pid).children(recursive=True)
            [job_server] = [child for child in children if child.name() == "java"]
            job_server.kill()

            command.wait_for(is_at_round_6, "round 6")
            markers = [f"{deployment.bucket}/run/rounds/00000{number}.json" for number in (2, 4)]
            committed = list(map(storage.read_bytes, markers))
        assert cluster.job_states()[orphan] == "CANCELED"
    assert command.finish().count(AGAIN) >= 2
    assert list(map(storage.read_bytes, markers)) == committed
    deployment.check_run(6)


def test_a_run_waits_while_the_bucket_is_away(deployment, cluster, s3):
    with contextlib.ExitStack() as outage:
        with cluster.holding(2) as is_at_round_2:
            command = deployment.start_short_run(3)
            command.wait_for(is_at_round_2, "round 2")
            outage.enter_context(s3.away())
        command.wait_for(lambda: "does not answer" in command.stderr, "seconds of silence")
    assert AGAIN not in command.finish()
    deployment.check_run(3)


def test_sigterm_cancels_the_job_on_the_cluster(deployment, cluster):
    with cluster.pools_paused():
        command = deployment.start([*deployment.commands[0], "--parallelism=2"])
        command.wait_for(lambda: jobs_shown(command.stderr, cluster), "the job")
        command.process.terminate()
        assert command.finish(status=1).endswith("Interrupted.\n")
    [job] = jobs_shown(command.stderr, cluster)
    wait_until(lambda: cluster.job_states()[job] == "CANCELED", "the job's end")
    assert not storage.list_names(f"{deployment.bucket}/store")


@pytest.mark.parametrize("runner", ["flink"])
def test_the_workers_cannot_see_the_launchers_folders(cluster, options, caplog):
    program, out = programs.package(programs.running_total), cluster.hidden / "run"
    with pytest.raises(errors.RunError, match="Every worker must see the same files"):
        run_rounds(program, {"a": [1]}, 1, out, pipeline_options=options)
    assert AGAIN not in caplog.text


def test_embedded_flink_as_the_manual_runs_it(tmp_path):
    programs.package(programs.running_total).save(tmp_path / "package")
    (tmp_path / "events.csv").write_text("user,n\na,1\n")
    partition(tmp_path / "events.csv", tmp_path / "store", DataOptions(client_column="user"))
    [words] = documented("tested on embedded Flink", {})
    with contextlib.closing(Command(words, tmp_path)) as command:
        assert AGAIN not in command.finish()
    assert load_run(tmp_path / "run").state() == 2**6 - 1
