"""Kills runs with SIGKILL at random moments, resumes them, and compares them with a whole run.

python -m benchmarks.kills [--trials 20]

The exit status is 1 if any ends with another state or log.
"""

import argparse
import json
import pathlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tfbackend.beam_pipelines.partition import prepare_store

ROUNDS, SEED, COHORT = 30, 1, 5
RUNNERS = ("FnApiRunner", "inline")
TOTAL = tff.FederatedType(np.int64, tff.SERVER)
VALUES = tff.FederatedType(np.int64, tff.CLIENTS)


def process() -> Any:
    """Its state, at the server and at the clients, depends on every cohort, draw and order."""
    draw = tff.tensorflow.computation(lambda x: x * tf.random.uniform([], 1, 1000, tf.int64))
    mix = tff.tensorflow.computation(lambda state, total: (31 * state + total) % 1_000_000_007)

    @tff.federated_computation
    def initialize() -> Any:
        return tuple(tff.federated_value(np.int64(0), at) for at in (tff.SERVER, tff.CLIENTS))

    @tff.federated_computation((TOTAL, VALUES), VALUES)
    def next_round(state: Any, values: Any) -> Any:
        own = tff.federated_map(mix, (state[1], tff.federated_map(draw, values)))
        total = tff.federated_sum(own)
        return (tff.federated_map(mix, (state[0], total)), own), total

    return tff.templates.IterativeProcess(initialize, next_round)


def finish(folder: pathlib.Path, out: pathlib.Path, runner: str) -> tuple[Any, list[Any]]:
    """Runs or resumes to the end. Gives the state, and the log less its timings."""
    run = beam_pipelines.run_rounds(
        folder / "package",
        folder / "store",
        ROUNDS,
        out,
        seed=SEED,
        clients_per_round=COHORT,
        pipeline_options=[f"--runner={runner}"],
    )
    assert run is not None
    lines = (out / "metrics.jsonl").read_text().splitlines()
    state = run.state(), dict(run.client_state())
    return state, [json.loads(line) | {"seconds": None} for line in lines]


def kill(folder: pathlib.Path, out: pathlib.Path, runner: str, moments: random.Random) -> int:
    """Starts the command and kills it. Gives the number of markers that it had written.

    Most of a short run is start-up, so the moment is a random delay after a random marker.
    """
    markers = moments.choice([0, 1, *moments.sample(range(2, ROUNDS - 3), 6)])
    flags = {"data": folder / "store", "out": out, "rounds": ROUNDS, "runner": runner}
    flags |= {"seed": SEED, "clients_per_round": COHORT}
    command = [sys.executable, "-m", "tools.run", str(folder / "package")]
    command += [f"--{name}={value}" for name, value in flags.items()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while not out.exists() or len(list(out.glob("rounds/*.json"))) < markers:
            if child.poll() is not None:
                raise RuntimeError(f"The command ended by itself: {' '.join(command)}")
            time.sleep(0.002)
        time.sleep(moments.uniform(0, 0.02))
        child.kill()
    return len(list(out.glob("rounds/*.json")))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Kill runs at random moments and resume them.")
    parser.add_argument("--trials", type=int, default=20)
    args = parser.parse_args(argv)
    moments, equal = random.Random(), 0
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        package = mapreduce.Package.from_process(process())
        package.save(folder / "package")
        prepare_store({f"c{i}": i for i in range(50)}, folder / "store", package.client_type)
        expected = finish(folder, folder / "whole", "inline")
        for trial in range(args.trials):
            out, runner = folder / f"trial-{trial}", RUNNERS[trial % len(RUNNERS)]
            markers = kill(folder, out, runner, moments)
            is_equal = finish(folder, out, runner) == expected
            equal += is_equal
            outcome = "the same" if is_equal else "DIFFERENT"
            print(f"{runner}, killed with {markers} markers written: {outcome}", flush=True)
    print(f"{equal} of {args.trials} resumed runs ended with the whole run's state and log.")
    return int(equal < args.trials)


if __name__ == "__main__":
    sys.exit(main())
