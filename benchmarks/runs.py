"""What a run costs beside its rounds' work, in time and in memory.

python -m benchmarks.runs [--only overhead memory long histogram large]
"""

import argparse
import gc
import pathlib
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import psutil
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from benchmarks import data
from tfbackend.beam_pipelines.partition import prepare_store

PIXELS, EXAMPLES, BATCH, COHORT = 784, 100, 20, 100
INLINE = ["--runner=inline"]

# What was measured, the figure, and the target.
Row = tuple[str, str, str]


def model(widths: Sequence[int], inputs: int = PIXELS) -> Any:
    hidden = [keras.layers.Dense(width, "relu") for width in widths]
    return tff.learning.models.from_keras_model(
        keras.Sequential([keras.Input([inputs]), *hidden, keras.layers.Dense(10)]),
        input_spec=(tf.TensorSpec([None, inputs], tf.float32), tf.TensorSpec([None], tf.int32)),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=[keras.metrics.SparseCategoricalAccuracy()],
    )


def fed_avg(*widths: int) -> Any:
    sgd = tff.learning.optimizers.build_sgdm(0.05)
    return tff.learning.algorithms.build_weighted_fed_avg(lambda: model(widths), sgd)


def clients(count: int, inputs: int = PIXELS, examples: int = EXAMPLES) -> dict[str, list[Any]]:
    """Batches of random images, drawn from a pool so that many clients fit in memory."""
    random = np.random.default_rng(0)
    x = random.random((60_000, inputs), np.float32)
    y = random.integers(0, 10, len(x), np.int32)

    def batches() -> list[Any]:
        starts = random.integers(0, len(x) - BATCH, examples // BATCH)
        return [(x[start : start + BATCH], y[start : start + BATCH]) for start in starts]

    return {str(index): batches() for index in range(count)}


def seconds_a_round(package: Any, store: str, out: pathlib.Path, options: list[str]) -> float:
    """The wall time that each further round adds: its work, its commit and its share of a job."""

    def launch(rounds: int) -> float:
        start = time.perf_counter()
        beam_pipelines.run_rounds(
            package, store, rounds, out, clients_per_round=COHORT, pipeline_options=options
        )
        return time.perf_counter() - start

    launch(3)  # Compiles.
    resuming = launch(3)
    return (launch(63) - resuming) / 60


def overhead(folder: pathlib.Path) -> Iterator[Row]:
    process, population = fed_avg(200, 200), clients(600)
    package = mapreduce.Package.from_process(process)
    store = prepare_store(population, folder / "store", package.client_type)
    state, seconds, values = process.initialize(), [], list(population.values())
    random = np.random.default_rng(0)
    for _ in range(30):
        cohort = [values[index] for index in random.choice(len(values), COHORT, replace=False)]
        start = time.perf_counter()
        state = process.next(state, cohort).state
        seconds.append(time.perf_counter() - start)
    called = statistics.mean(seconds[3:])
    inline = seconds_a_round(package, store, folder / "inline", INLINE)
    embedded = seconds_a_round(package, store, folder / "embedded", [])
    yield "mlp, a call of `next`", f"{called:.3f} s", ""
    yield "mlp, inline from a store", f"{inline:.3f} s, {inline / called:.2f} times", "1.3 times"
    yield "mlp, embedded Beam", f"{embedded:.3f} s, {embedded - inline:.3f} s more", "0.1 s more"


def peak_of_command(folder: pathlib.Path, name: str, *flags: str) -> tuple[float, float]:
    """The seconds of the last round of a run of folder/package, and the command's peak MB."""
    paths = [folder / "package", f"--data={folder / 'store'}", f"--out={folder / name}"]
    _, _, peak = data.measure("run", *paths, "--rounds=2", *flags)
    return beam_pipelines.load_run(folder / name).records[-1]["seconds"], peak


def save(process: Any, population: dict[str, list[Any]], folder: pathlib.Path) -> None:
    package = mapreduce.Package.from_process(process)
    package.save(folder / "package")
    prepare_store(population, folder / "store", package.client_type)


def memory(folder: pathlib.Path) -> Iterator[Row]:
    save(fed_avg(200, 200), clients(10_000), folder)
    _, few = peak_of_command(folder, "few", "--clients_per_round=1000")
    _, many = peak_of_command(folder, "many")
    yield "mlp, peak with 1,000 clients a round", f"{few:,.0f} MB", ""
    yield "mlp, peak with 10,000", f"{many:,.0f} MB, {many / few:.2f} times", "1.5 times"


def long(folder: pathlib.Path) -> Iterator[Row]:
    """A private process has Poisson cohorts, whose size changes every round."""
    process = tff.learning.algorithms.build_unweighted_fed_avg(
        lambda: model([32], inputs=16),
        tff.learning.optimizers.build_sgdm(0.05),
        model_aggregator=tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(1.0, 20, 1.0),
    )
    samples = {}

    def sample(record: dict[str, Any]) -> None:
        if record["round"] % 100 == 0:
            gc.collect()
            graphs = sum(isinstance(value, tf.Graph) for value in gc.get_objects())
            samples[record["round"]] = (psutil.Process().memory_info().rss / 1e6, graphs)

    population = clients(10_000, inputs=16, examples=2 * BATCH)
    run = beam_pipelines.run_rounds(
        process, population, 500, folder / "run", clients_per_round=20, on_round=sample
    )
    assert run is not None
    sizes = [record["clients"] for record in run.records]
    seconds = [record["seconds"] for record in run.records[10:]]
    name = f"500 rounds of {min(sizes)} to {max(sizes)} clients"
    resident = ", ".join(f"{megabytes:,.0f}" for megabytes, _ in samples.values())
    yield f"{name}, MB at each 100th", resident, "levels off"
    yield (
        "The same, graphs alive",
        ", ".join(str(count) for _, count in samples.values()),
        "constant",
    )
    slowest = f"{statistics.median(seconds):.3f} s, {np.quantile(seconds, 0.99):.3f} s"
    yield "The same, median and 99th percentile round", slowest, "no recompiling"


def histogram(folder: pathlib.Path) -> Iterator[Row]:
    expected = data.write_table(folder / "values.csv", 1_000_000, 20_000_000)
    options = beam_pipelines.DataOptions(client_column="user")
    beam_pipelines.partition(
        folder / "values.csv", folder / "store", options, client_type=data.VALUES
    )
    [record], peak = data.run_histogram(folder, str(folder / "store"), "--rounds=1")
    np.testing.assert_array_equal(record["output"], expected)
    yield "A histogram of a million clients", f"{record['seconds']:.1f} s, {peak:,.0f} MB", "60 s"


def large(folder: pathlib.Path) -> Iterator[Row]:
    save(fed_avg(6700, 6700), clients(4, examples=BATCH), folder)
    seconds, peak = peak_of_command(folder, "run")
    yield "50 million weights, 4 clients", f"{seconds:.1f} s, {peak:,.0f} MB", "runs"


MEASUREMENTS = {each.__name__: each for each in (overhead, memory, long, histogram, large)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Measure what a run costs beside its work.")
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS))
    args = parser.parse_args(argv)
    print("\nRuns, a round at a time, checkpoints included\n")
    print("| Measurement | Result | Target |\n|---|--:|--:|")
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            for row in MEASUREMENTS[name](pathlib.Path(folder)):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
