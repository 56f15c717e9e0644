"""A recurrent model that predicts the next character, trained on a table of (client, text).

    python examples/next_character.py speeches.csv OUT --client_column speaker --text_column speech

Every tenth row is held out. The rest is written to OUT/train.csv, and the program to OUT/package,
which then runs as Beam rounds in OUT/run. The model is compared with a table of character pairs.
"""

import argparse
import csv
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff

ALPHABET = 128  # ASCII. Any other byte counts as the last character.
WINDOW, BATCH, MAX_BATCHES = 40, 8, 6
HOLD_OUT_EVERY = 10


def model_fn() -> Any:
    network = keras.Sequential(
        [
            keras.Input([WINDOW], dtype="int32"),
            keras.layers.Embedding(ALPHABET, 32),
            keras.layers.GRU(96, return_sequences=True),
            keras.layers.Dense(ALPHABET),
        ]
    )
    return tff.learning.models.from_keras_model(
        network,
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        input_spec=(tf.TensorSpec([None, WINDOW], tf.int32),) * 2,
        metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
    )


def windows(text: tf.Tensor) -> tf.Tensor:
    """Cuts a text into rows of character codes, each one longer than the model's input."""
    codes = tf.minimum(tf.cast(tf.io.decode_raw(text, tf.uint8), tf.int32), ALPHABET - 1)
    whole = tf.size(codes) // (WINDOW + 1) * (WINDOW + 1)
    return tf.reshape(codes[:whole], [-1, WINDOW + 1])


@tff.tensorflow.computation(tff.SequenceType(np.str_))
def make_batches(texts: tf.data.Dataset) -> tf.data.Dataset:
    """Runs at each client: a few random batches of its text, each labelled by itself shifted."""
    text = texts.reduce("", lambda before, more: before + more + "\n")
    rows = tf.data.Dataset.from_tensor_slices(windows(text)).shuffle(10_000)
    return rows.batch(BATCH).take(MAX_BATCHES).map(lambda batch: (batch[:, :-1], batch[:, 1:]))


def process() -> Any:
    """The training process. A client's data is its texts."""
    fed_avg = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=tff.learning.optimizers.build_sgdm(1.0),
        server_optimizer_fn=tff.learning.optimizers.build_adam(0.02, beta_2=0.99, epsilon=1e-4),
    )
    return tff.simulation.compose_dataset_computation_with_learning_process(make_batches, fed_avg)


def split_table(table: Path, columns: list[str], train_table: Path) -> tuple[np.ndarray, ...]:
    """Writes the training rows to `train_table`. Returns the training and held-out windows."""
    with table.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        if not set(columns) <= set(reader.fieldnames or []):
            raise SystemExit(f"{table} needs the columns {columns}; it has {reader.fieldnames}.")
        rows = [[row[column] for column in columns] for row in reader]
    train = [row for index, row in enumerate(rows) if index % HOLD_OUT_EVERY]
    with train_table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["client", "text"], *train])
    parts = train, rows[::HOLD_OUT_EVERY]
    return tuple(windows("\n".join(text for _, text in part)).numpy() for part in parts)


def bigram_logits(train: np.ndarray) -> np.ndarray:
    """For each character, the log of how often each other follows it."""
    counts = np.full((ALPHABET, ALPHABET), 0.01)
    np.add.at(counts, (train[:, :-1], train[:, 1:]), 1)
    return np.log(counts).astype(np.float32)


def describe(logits: np.ndarray, labels: np.ndarray) -> str:
    nats = np.mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    accuracy = np.mean(logits.argmax(axis=-1) == labels)
    return f"accuracy {accuracy:.1%}, {nats / np.log(2):.2f} bits a character"


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a next-character model on a table.")
    parser.add_argument("table", type=Path, help="a CSV file with a header")
    parser.add_argument("out", type=Path, help="a folder for the package and the run")
    parser.add_argument("--client_column", default="speaker")
    parser.add_argument("--text_column", default="speech")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--clients_per_round", type=int, default=8)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    columns = [args.client_column, args.text_column]
    train, held_out = split_table(args.table, columns, args.out / "train.csv")
    keras.utils.set_random_seed(0)
    mapreduce.Package.from_process(process()).save(args.out / "package")

    def show(record: dict[str, Any]) -> None:
        if record["round"] % 10 == 0:
            loss = record["output"]["client_work"]["train"]["loss"]
            print(f"Round {record['round']}: training loss {loss:.2f}", flush=True)

    run = beam_pipelines.run_rounds(
        args.out / "package",
        args.out / "train.csv",
        args.rounds,
        args.out / "run",
        client_column="client",
        clients_per_round=args.clients_per_round,
        seed=0,
        on_round=show,
    )
    x, y = held_out[:, :-1], held_out[:, 1:]
    logits = run.package.model_export.predict(run.package.get_model_weights(run.state()), x)
    print(f"Recurrent model on held-out text: {describe(logits, y)}")
    print(f"Bigram table on held-out text: {describe(bigram_logits(train)[x], y)}")


if __name__ == "__main__":
    main()
