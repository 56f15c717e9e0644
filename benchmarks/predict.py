"""The time and memory of `tfbackend predict`, on one CSV file and on one with ten times the rows.

python -m benchmarks.predict [--rows 10000000]

Each figure is from a new process. It fails unless the larger file takes at most twelve times the
time, and no more memory.
"""

import argparse
import pathlib
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import data
from tfbackend.runtime import cores

_PROGRAM = """
import collections, keras, numpy as np, tensorflow as tf, tfbackend as tff

ROW = collections.OrderedDict(x=tff.TensorType(np.float32, [8]), y=np.int32)

def process():
    @tff.tensorflow.computation(tff.SequenceType(ROW))
    def preprocess(rows):
        return rows.shuffle(100).batch(20).map(lambda batch: (batch["x"] / 100, batch["y"]))

    def model_fn():
        layers = [keras.Input([8]), keras.layers.Dense(32, "relu"), keras.layers.Dense(3, "softmax")]
        return tff.learning.models.from_keras_model(
            keras.Sequential(layers),
            input_spec=preprocess.type_signature.result.element,
            loss=keras.losses.SparseCategoricalCrossentropy(),
        )

    sgd = tff.learning.optimizers.build_sgdm(0.1)
    fed_avg = tff.learning.algorithms.build_weighted_fed_avg(model_fn, sgd)
    return tff.simulation.compose_dataset_computation_with_learning_process(preprocess, fed_avg)
"""
_RUNNERS = {"inline": "inline", "embedded Beam": "FnApiRunner"}
_BLOCK_ROWS = 100_000
_MAX_TIME_FACTOR = 12
# The peaks of two equal commands differ by about this much.
_MEMORY_NOISE = 1.05


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the larger file")
    rows = parser.parse_args().rows
    print(f"\n`tfbackend predict` from CSV to CSV, on {cores.core_count()} cores\n")
    print("| Runner | Rows | Seconds | Peak MB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        tables = {count: folder / f"{count}.csv" for count in (100, rows // 10, rows)}
        for count, table in tables.items():
            write_table(table, count)
        (folder / "program.py").write_text(_PROGRAM)
        flags = ["--client_column=user", "--columns=x=x*", "--rounds=1", "--runner=inline"]
        program = f"{folder}/program.py:process"
        data.measure("run", program, f"--data={tables[100]}", *flags, f"--out={folder}/run")
        verdicts = [compare(folder, tables, runner) for runner in _RUNNERS]
    print("", *(line for line, _ in verdicts), sep="\n")
    return int(not all(holds for _, holds in verdicts))


def compare(folder: pathlib.Path, tables: dict[int, pathlib.Path], runner: str) -> tuple[str, bool]:
    """Measures each table. The first is tiny, so its time is that of starting."""
    figures = []
    for count, table in tables.items():
        flags = [f"--data={table}", f"--out={folder}/out.csv", f"--runner={_RUNNERS[runner]}"]
        seconds, _, peak = data.measure("predict", folder / "run", *flags)
        print(f"| {runner} | {count:,} | {seconds:.1f} | {peak:,.0f} |", flush=True)
        figures.append((seconds, peak))
    (start_up, _), (short, low), (long, high) = figures
    at_work = (long - start_up) / (short - start_up)
    line = (
        f"{runner}: ten times the rows take {long / short:.1f} times the time ({at_work:.1f} "
        f"without start-up), and {high / low:.2f} times the memory."
    )
    return line, long / short <= _MAX_TIME_FACTOR and high / low <= _MEMORY_NOISE


def write_table(path: pathlib.Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    with open(path, "wb") as file:
        for start in range(0, rows, _BLOCK_ROWS):
            count = min(_BLOCK_ROWS, rows - start)
            columns = {f"x{n}": rng.normal(0, 100, count).round(2) for n in range(8)}
            columns |= {"user": rng.integers(0, 10, count), "y": rng.integers(0, 3, count)}
            options = pyarrow.csv.WriteOptions(include_header=not start)
            pyarrow.csv.write_csv(pa.table(columns), file, options)


if __name__ == "__main__":
    sys.exit(main())
