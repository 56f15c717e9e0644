"""Runs one contender on one workload, in a process of its own."""

import contextlib
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile

from benchmarks.rounds import tasks

HERE = pathlib.Path(__file__).resolve().parent
CACHE = pathlib.Path(os.environ.get("XDG_CACHE_HOME", pathlib.Path.home() / ".cache"))
OURS = ["tfbackend", "tf.data", "operators", "by hand"]
NEED_PEERS = ["from TFF", "TFF", "FedJAX", "PyTorch"]
# TFF 0.87.0 pins a jaxlib that cannot be installed, hence the override.
_PEERS = {
    "tff": (["tensorflow-federated==0.87.0"], "jaxlib==0.4.18\njax==0.4.18\n"),
    "fedjax": (["fedjax==0.0.17", "jax==0.10.2"], ""),
    "torch": (["torch==2.16.0", "numpy"], ""),
}


def measure(contender, workload):
    """The figures that the contender's script prints, or None if it has no such workload."""
    if contender == "PyTorch":
        is_task = workload in tasks.TASKS
        return _run(_peer_python("torch"), "torch_peer.py", workload) if is_task else None
    if workload in tasks.TASKS:
        is_ours = contender == "tfbackend"
        return _run(sys.executable, "keras_tasks.py", workload) if is_ours else None
    if workload in ("histogram", "heavy_hitters", "compile"):
        if contender not in ("tfbackend", "TFF"):
            return None
        is_peer = contender == "TFF"
        python = _peer_python("tff") if is_peer else sys.executable
        module = "tensorflow_federated" if is_peer else "tfbackend"
        if workload == "compile":
            return _run(python, "fed_avg.py", module, "mlp", "compile")
        return _run(python, f"{workload}.py", module)
    if contender == "by hand":
        return _run(sys.executable, "by_hand.py", workload, *([] if workload == "cnn" else ["xla"]))
    if contender == "FedJAX":
        return _run(_peer_python("fedjax"), "fedjax_peer.py", workload)
    ours = (sys.executable, "fed_avg.py", "tfbackend", workload)
    styles = {"tfbackend": "arrays", "tf.data": "datasets", "operators": "operators"}
    if contender in styles:
        return _run(*ours, styles[contender])
    tff = (_peer_python("tff"), "fed_avg.py", "tensorflow_federated", workload)
    if contender == "TFF":
        return _run(*tff, "datasets")
    with tempfile.TemporaryDirectory() as folder:
        _run(*tff, "save", folder)
        return _run(*ours, "load", folder)


def _peer_python(name):
    home = CACHE / "tfbackend-peers" / name
    python = home / "bin" / "python"
    if not (home / "ready").exists():
        packages, overrides = _PEERS[name]
        subprocess.run(["uv", "venv", "-q", "--clear", "--python", "3.11", home], check=True)
        (home / "overrides.txt").write_text(overrides)
        install = ["uv", "pip", "install", "-q", "--compile-bytecode", "--python", python]
        subprocess.run([*install, "--override", home / "overrides.txt", *packages], check=True)
        (home / "ready").touch()
    return python


def _run(*argv):
    """In a process group of its own, because TFF leaves a worker behind, and can hang."""
    env = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        child = subprocess.Popen(
            argv, cwd=HERE, env=env, stdout=out, stderr=err, start_new_session=True
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(timeout=600)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        out.seek(0)
        err.seek(0)
        if child.wait() != 0:
            raise RuntimeError(f"{' '.join(argv[1:])} failed:\n{err.read()[-2000:]}")
        return json.loads(out.read().splitlines()[-1])
