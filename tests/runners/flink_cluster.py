"""A standalone Flink cluster on loopback, started as Flink's own scripts start one. Needs Linux.

It has a JobManager and two machines, each a TaskManager with a Beam worker pool beside it. All
memory sizes are those of the `config.yaml` that Flink ships.
"""

import contextlib
import json
import os
import pathlib
import shlex
import socket
import subprocess
import sys
import time
import urllib.request
import zipfile

import pytest
import yaml
from tests.servers.buckets import free_ports

from tests.runners import install

MACHINES = 2
SLOTS = 4

_ROOT = pathlib.Path(__file__).parents[2]
_WAIT_SECONDS = 300
_SETTINGS = {
    "taskmanager.numberOfTaskSlots": SLOTS,
    "classloader.resolve-order": "parent-first",
    # By default a dead TaskManager is noticed after 20 seconds.
    "heartbeat.interval": "1s",
}
_LOGGING = """\
rootLogger.level = INFO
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
        hidden: A folder that the cluster's processes see as empty, and cannot write to.
    """

    def __init__(self, folder, hidden):
        self.hidden, self._folder, self._processes = hidden, folder, {}
        rest, rpc, self._pool_port = free_ports(3)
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
            self._start(
                f"taskmanager-{number}", self._java("TM", entry, f"-Djdk.net.hosts.file={hosts}")
            )
            pool = [sys.executable, "-m", "tests.runners.worker_pool", f"{host}:{port}"]
            self._start(f"pool-{number}", pool)
        for pool in pools:
            wait_until(lambda at=pool: not socket.create_connection(at).close(), "a worker pool")
        wait_until(lambda: self.get("overview")["taskmanagers"] == MACHINES, "the TaskManagers")

    def kill(self, name):
        """Kills `jobmanager`, `taskmanager-N` or `pool-N`."""
        process = self._processes.pop(name)
        process.kill()
        process.wait()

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
        # The job server's jar only lists Beam's jars, so the cluster needs them too.
        beam = install.flink_job_server().parent.glob("lib/*.jar")
        jars = [self._dist, *install.flink().glob("log4j-*.jar")]
        jars += [jar for jar in sorted(beam) if not jar.name.startswith(("flink-", "slf4j"))]
        for_java, for_flink = self._sizes[part]
        return [
            *("java", *self._java_options, *for_java, *options, "-XX:TieredStopAtLevel=1"),
            f"-Dlog4j.configurationFile={self._folder / 'log4j2.properties'}",
            *("-cp", os.pathsep.join(map(str, jars)), entry),
            *("--configDir", str(self._folder), *for_flink),
        ]
