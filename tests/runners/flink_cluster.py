"""A standalone Flink cluster on loopback, started as Flink's own scripts start one. Needs Linux.

It has a JobManager and two machines, each a TaskManager with a Beam worker pool beside it. All
memory sizes are those of the `config.yaml` that Flink ships.
"""

import contextlib
import json
import os
import pathlib
import shlex
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
import zipfile

import pytest
import yaml

from tests.runners import install
from tests.servers.buckets import free_ports

MACHINES = 2
SLOTS = 4
QUICK_START = "-XX:TieredStopAtLevel=1"

_ROOT = pathlib.Path(__file__).parents[2]
_WAIT_SECONDS = 300
_SETTINGS = {
    "taskmanager.numberOfTaskSlots": SLOTS,
    # Beam keeps its workers between steps only if its classes are the cluster's own.
    "classloader.resolve-order": "parent-first",
    # By default a dead TaskManager is noticed after 20 seconds.
    "heartbeat.interval": "1s",
    # The whole cluster shares a few cores, so a TaskManager can be slow to take its tasks.
    "pekko.ask.timeout": "2min",
    # Even a job of two slots has one on each machine.
    "taskmanager.load-balance.mode": "SLOTS",
}
_LOGGING = """\
rootLogger.level = WARN
rootLogger.appenderRef.console.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d %p %c{1} %m%n
"""


def wait_until(condition, what):
    """Returns the first true result of `condition`, for which a refused connection is false."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError, urllib.error.URLError):
            if result := condition():
                return result
        time.sleep(0.05)
    return pytest.fail(f"Waited in vain for {what}.")


class FlinkCluster:
    """Starts the cluster's processes. Close it to end them.

    Attributes:
        master: The value for --flink_master.
        pool: The address at which each TaskManager finds its own worker pool.
        job_endpoint: A job server for the cluster, which saves a test the start of its own.
        hidden: A folder that the cluster's processes see as empty, and cannot write to.
    """

    def __init__(self, folder, hidden):
        self.hidden, self._folder, self._processes, self._ids = hidden, folder, {}, {}
        rest, rpc, self._pool_port, self._job_port = free_ports(4)
        self.job_endpoint = f"localhost:{self._job_port}"
        self.master, self.pool = f"127.0.0.1:{rest}", f"worker-pool:{self._pool_port}"
        [self._dist] = install.flink().glob("flink-dist-*.jar")
        with zipfile.ZipFile(self._dist) as jar:
            config = yaml.safe_load(jar.read("config.yaml"))
        config["jobmanager"]["rpc"]["port"] = rpc
        config["rest"] |= {"port": rest, "bind-address": "localhost"}
        folders = {"io.tmp.dirs": str(folder), "web.tmpdir": str(folder)}
        (folder / "config.yaml").write_text(yaml.safe_dump(config | _SETTINGS | folders))
        (folder / "log4j2.properties").write_text(_LOGGING)
        self._java_options = config["env"]["java"]["opts"]["all"].split()
        self._sizes = {part: self._memory_sizes(part) for part in ("JM", "TM")}

    def start(self):
        """Starts whatever is not running, and waits until all of it is ready."""
        entry = "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint"
        self._start("jobmanager", self._java("JM", entry))
        pools = [(f"127.0.0.{2 + number}", self._pool_port) for number in range(MACHINES)]
        for number, (host, port) in enumerate(pools):
            hosts = self._folder / f"hosts-{number}"
            hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n{host} worker-pool\n")
            entry = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
            name, command = (
                f"taskmanager-{number}",
                self._java("TM", entry, f"-Djdk.net.hosts.file={hosts}"),
            )
            if name not in self._processes:
                self._ids[name] = f"{name}-{uuid.uuid4().hex}"
                self._start(name, [*command, f"-Dtaskmanager.resource-id={self._ids[name]}"])
            pool = [sys.executable, "-m", "tests.runners.worker_pool", f"{host}:{port}"]
            self._start(f"pool-{number}", pool)
        server = ["java", QUICK_START, "-jar", str(install.flink_job_server())]
        server += ["--flink-master", self.master, "--job-port", str(self._job_port)]
        server += ["--artifact-port", "0", "--expansion-port", "0", "--artifacts-dir", "artifacts"]
        self._start("job-server", server)
        for address in [*pools, ("localhost", self._job_port)]:
            wait_until(lambda at=address: not socket.create_connection(at).close(), address)
        wait_until(lambda: self._registered() == set(self._ids.values()), "TaskManagers")

    def kill(self, name):
        """Kills `jobmanager`, `taskmanager-N` or `pool-N`."""
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    @contextlib.contextmanager
    def pools_paused(self):
        """A context in which a job can start, and cannot get on."""
        pools = [self._processes[f"pool-{number}"] for number in range(MACHINES)]
        try:
            for pool in pools:
                pool.send_signal(signal.SIGSTOP)
            yield
        finally:
            for pool in pools:
                pool.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def holding(self, number):
        """Holds up the first worker that commits that round. Yields a check for whether one has."""
        gate, reached = (self._folder / f"gate-{number}{end}" for end in ("", ".reached"))
        gate.touch()
        try:
            yield reached.exists
        finally:
            gate.unlink(missing_ok=True)
            reached.unlink(missing_ok=True)

    def close(self):
        for name in list(self._processes):
            self.kill(name)

    def get(self, path):
        """An answer of Flink's REST API."""
        with urllib.request.urlopen(f"http://{self.master}/{path}", timeout=60) as answer:
            return json.load(answer)

    def job_states(self):
        """The state of each job that the cluster has had, by its id."""
        return {job["id"]: job["status"] for job in self.get("jobs")["jobs"]}

    def _registered(self):
        return {manager["id"] for manager in self.get("taskmanagers")["taskmanagers"]}

    def _start(self, name, command):
        if name in self._processes:
            return
        hide = f'mount -t tmpfs -o ro none {shlex.quote(str(self.hidden))} && exec "$@"'
        with (self._folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                ["unshare", "--map-root-user", "--mount", "sh", "-c", hide, name, *command],
                cwd=self._folder,
                env={**os.environ, "PYTHONPATH": str(_ROOT)},
                stdout=log,
                stderr=log,
            )

    def _memory_sizes(self, part):
        """The JVM's options and Flink's, as Flink works them out from its config."""
        tools = install.flink().parent / "bin" / "bash-java-utils.jar"
        command = ["java", "-cp", f"{tools}:{self._dist}"]
        command += ["org.apache.flink.runtime.util.bash.BashJavaUtils"]
        command += [f"GET_{part}_RESOURCE_PARAMS", "--configDir", self._folder]
        lines = subprocess.check_output(command, text=True).splitlines()
        return [line.partition("EXEC_RESULT:")[2].split() for line in lines[-2:]]

    def _java(self, part, entry, *options):
        beam = install.flink_job_server().parent.glob("lib/*.jar")
        jars = [self._dist, *install.flink().glob("log4j-*.jar")]
        jars += [jar for jar in sorted(beam) if not jar.name.startswith(("flink-", "slf4j"))]
        for_java, for_flink = self._sizes[part]
        return [
            *("java", *self._java_options, *for_java, *options, QUICK_START, "-XX:+UseSerialGC"),
            f"-Dlog4j.configurationFile={self._folder / 'log4j2.properties'}",
            *("-cp", os.pathsep.join(map(str, jars)), entry),
            *("--configDir", str(self._folder), *for_flink),
        ]
