"""What a round of 100 clients costs, with the state of a thousand or of a million stored.

python -m benchmarks.client_state [--rounds 200]
"""

import argparse
import pathlib
import statistics
import tempfile
import time
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

import beam_pipelines
import mapreduce
import tfbackend as tff

FEW, MANY, COHORT, WIDTH, REPEATS = 1_000, 1_000_000, 100, 16, 5
# How many clients have a state, and how many are in the data.
Case = tuple[int, int]
CASES = [(FEW, FEW), (MANY, FEW), (MANY, MANY)]
OWN = tff.FederatedType(tff.TensorType(np.float32, [WIDTH]), tff.CLIENTS)
INLINE = ["--runner=inline"]


def process() -> Any:
    """Does next to nothing, so that the time is that of keeping the state."""
    add = tff.tensorflow.computation(lambda own, value: own + value)

    @tff.federated_computation
    def initialize() -> Any:
        return tff.federated_value(np.zeros(WIDTH, np.float32), tff.CLIENTS)

    @tff.federated_computation(OWN, tff.FederatedType(np.float32, tff.CLIENTS))
    def next_round(own: Any, value: Any) -> Any:
        return tff.federated_map(add, (own, value)), tff.federated_sum(own)

    return tff.templates.IterativeProcess(initialize, next_round)


def fill(package: Any, folder: pathlib.Path, population: int) -> None:
    """Makes a store, and a run in whose one round every client takes part."""
    folder.mkdir()
    table = {"client": np.arange(population), "value": np.ones(population, np.float32)}
    parquet.write_table(pa.table(table), folder / "table.parquet")
    options = beam_pipelines.DataOptions(client_column="client")
    beam_pipelines.partition(folder / "table.parquet", folder / "store", options)
    run = beam_pipelines.run_rounds(
        package, folder / "store", 1, folder / "all", pipeline_options=INLINE
    )
    assert run is not None
    print(f"A round of all {population:,} clients: {run.records[0]['seconds']:.2f} s", flush=True)


def seconds_a_round(package: Any, case: Case, root: pathlib.Path, rounds: int, total: int) -> float:
    """The wall time of a launch of that many further rounds, with its checks, for each round."""
    stored, in_the_data = case
    start = time.perf_counter()
    run = beam_pipelines.run_rounds(
        package,
        root / str(in_the_data) / "store",
        total,
        root / f"run-{stored}-{in_the_data}",
        initial_state=root / str(stored) / "all",
        clients_per_round=COHORT,
        pipeline_options=INLINE,
    )
    seconds = time.perf_counter() - start
    assert run is not None and run.output()[0] >= COHORT  # The clients found their state.
    return seconds / rounds


def main() -> None:
    parser = argparse.ArgumentParser(description="Times rounds that keep state at the clients.")
    parser.add_argument("--rounds", type=int, default=200)
    rounds, package = parser.parse_args().rounds, mapreduce.Package.from_process(process())
    with tempfile.TemporaryDirectory() as name:
        root = pathlib.Path(name)
        for population in (FEW, MANY):
            fill(package, root / str(population), population)
        for case in CASES:
            seconds_a_round(package, case, root, 1, 1)  # Copies the state.
        timings = [
            [seconds_a_round(package, case, root, rounds, 1 + n * rounds) for case in CASES]
            for n in range(1, REPEATS + 1)
        ]
    medians = list(map(statistics.median, zip(*timings, strict=True)))
    print(f"\n| States stored | Clients in the data | A round of {COHORT} | Ratio |")
    print("|--:|--:|--:|--:|")
    for (stored, in_the_data), seconds in zip(CASES, medians, strict=True):
        figures = f"{1000 * seconds:.1f} ms | {seconds / medians[0]:.2f}"
        print(f"| {stored:,} | {in_the_data:,} | {figures} |")


if __name__ == "__main__":
    main()
