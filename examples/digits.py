"""Federated averaging on scikit-learn's handwritten digits, split unevenly by label.

    tfbackend package examples/digits.py:process --out digits-package
    tfbackend run digits-package --data examples/digits.py:train_clients \\
        --rounds 40 --clients_per_round 20 --seed 1 --out digits-run
    python examples/digits.py digits-run
"""

import argparse
import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import beam_pipelines
import tfbackend as tff

HELD_OUT = 360
ROW = {"pixels": tff.TensorType(np.float32, [64]), "label": tff.TensorType(np.int32)}


def model_fn() -> Any:
    network = keras.Sequential(
        [
            keras.Input([64]),
            keras.layers.Rescaling(1 / 8, offset=-1),  # The pixels run from 0 to 16.
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dense(10),
        ]
    )
    return tff.learning.models.from_keras_model(
        network,
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        input_spec=(tf.TensorSpec([None, 64], tf.float32), tf.TensorSpec([None], tf.int32)),
        metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
    )


@tff.tensorflow.computation(tff.SequenceType(ROW))
def make_batches(rows: tf.data.Dataset) -> tf.data.Dataset:
    """Runs at each client, inside the package."""
    return rows.shuffle(100).batch(10).map(lambda batch: (batch["pixels"], batch["label"]))


def process() -> Any:
    """The training process. A client's data is its rows."""
    fed_avg = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.1),
        server_optimizer_fn=tff.learning.optimizers.build_sgdm(1.0, momentum=0.8),
    )
    return tff.simulation.compose_dataset_computation_with_learning_process(make_batches, fed_avg)


def evaluation() -> Any:
    """The evaluation process, for `tfbackend run --eval`."""
    fed_eval = tff.learning.algorithms.build_fed_eval(model_fn)
    return tff.simulation.compose_dataset_computation_with_learning_process(make_batches, fed_eval)


def train_clients() -> Any:
    """Sixty clients of different sizes, each with mostly a few of the ten digits."""
    pixels, labels = _shuffled_digits()
    return _split_by_label(pixels[HELD_OUT:], labels[HELD_OUT:], num_clients=60)


def test_clients() -> Any:
    """Ten clients whose images are in no training client."""
    pixels, labels = _shuffled_digits()
    return _split_by_label(pixels[:HELD_OUT], labels[:HELD_OUT], num_clients=10)


@functools.cache
def _shuffled_digits() -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return pixels[order].astype(np.float32), labels[order].astype(np.int32)


def _split_by_label(pixels: np.ndarray, labels: np.ndarray, num_clients: int) -> Any:
    """Shares out each digit in proportions drawn from a Dirichlet distribution."""
    random = np.random.default_rng(0)
    shares = random.dirichlet([0.3] * num_clients, size=10)
    owners = np.array([random.choice(num_clients, p=shares[label]) for label in labels])
    clients = {
        f"client-{owner:02}": {"pixels": pixels[owners == owner], "label": labels[owners == owner]}
        for owner in np.unique(owners)
    }
    return tff.simulation.datasets.TestClientData(clients)


def held_out_accuracy(run_path: str) -> float:
    """The accuracy, on the images of `test_clients`, of the model that a run ended with."""
    run = beam_pipelines.load_run(run_path)
    pixels, labels = _shuffled_digits()
    weights = run.package.get_model_weights(run.state())
    logits = run.package.model_export.predict(weights, pixels[:HELD_OUT])
    return float(np.mean(logits.argmax(axis=1) == labels[:HELD_OUT]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Prints the held-out accuracy of a digits run.")
    parser.add_argument("run", help="the folder that `tfbackend run --out` wrote")
    accuracy = held_out_accuracy(parser.parse_args().run)
    print(f"Accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")
