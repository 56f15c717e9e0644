"""A 200-200 network on Fashion-MNIST over 100 clients, trained in this process.

    python examples/fashion_mnist.py [--split iid|label] [--server average|adam]
    python examples/fashion_mnist.py --plot accuracy.png     # all four combinations

The images come from Debian's `dataset-fashion-mnist` if it is installed, or else Keras's loader.
"""

import argparse
import gzip
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfbackend as tff

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLIENTS, CLIENTS_PER_ROUND, BATCH, EVALUATE_EVERY = 100, 10, 10, 5
SPLITS = {"iid": "IID clients", "label": "Two labels a client"}
SERVERS = {"average": "FedAvg", "adam": "Server Adam"}

Images = tuple[np.ndarray, np.ndarray]


def load_images() -> list[Images]:
    """The training and the test images, each as (rows of 784 bytes, labels)."""

    def read(name: str, header: int) -> np.ndarray:
        data = gzip.decompress((DEBIAN_FOLDER / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    if DEBIAN_FOLDER.is_dir():
        parts = [
            (read(f"{part}-images-idx3", 16), read(f"{part}-labels-idx1", 8))
            for part in ("train", "t10k")
        ]
    else:
        parts = keras.datasets.fashion_mnist.load_data()
    return [(images.reshape(-1, 784), labels.astype(np.int32)) for images, labels in parts]


def split_rows(labels: np.ndarray, split: str, random: np.random.Generator) -> np.ndarray:
    """Each client's row numbers: drawn at random, or two runs of the rows sorted by label."""
    if split == "iid":
        return random.permutation(len(labels)).reshape(CLIENTS, -1)
    runs = np.argsort(labels, kind="stable").reshape(2 * CLIENTS, -1)
    return random.permutation(runs).reshape(CLIENTS, -1)


def batches(images: Images, rows: np.ndarray, size: int) -> list[Images]:
    pixels, labels = images
    return [(pixels[batch], labels[batch]) for batch in rows.reshape(-1, size)]


def model_fn() -> Any:
    network = keras.Sequential(
        [
            keras.Input([784], dtype="uint8"),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Dense(200, activation="relu"),
            keras.layers.Dense(200, activation="relu"),
            keras.layers.Dense(10),
        ]
    )
    return tff.learning.models.from_keras_model(
        network,
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        input_spec=(tf.TensorSpec([None, 784], tf.uint8), tf.TensorSpec([None], tf.int32)),
        metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
    )


def train(split: str, server: str, rounds: int, seed: int) -> Iterator[tuple[int, float]]:
    """Yields (round, test accuracy) every few rounds."""
    keras.utils.set_random_seed(seed)
    random = np.random.default_rng(seed)
    train_images, test_images = load_images()
    clients = split_rows(train_images[1], split, random)
    test_rows = np.arange(len(test_images[1])).reshape(10, -1)
    test_clients = [batches(test_images, rows, 100) for rows in test_rows]

    optimizers = tff.learning.optimizers
    adam = optimizers.build_adam(0.003, beta_2=0.99, epsilon=1e-3)
    process = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=optimizers.build_sgdm(0.05),
        server_optimizer_fn=adam if server == "adam" else None,
    )
    evaluation = tff.learning.algorithms.build_fed_eval(model_fn)
    state, fresh = process.initialize(), evaluation.initialize()
    for number in range(1, rounds + 1):
        cohort = random.choice(clients, CLIENTS_PER_ROUND, replace=False)
        data = [batches(train_images, random.permutation(rows), BATCH) for rows in cohort]
        state = process.next(state, data).state
        if number % EVALUATE_EVERY == 0 or number == rounds:
            loaded = evaluation.set_model_weights(fresh, process.get_model_weights(state))
            figures = evaluation.next(loaded, test_clients).metrics["client_work"]["eval"]
            yield number, float(figures["current_round_metrics"]["accuracy"])


def plot(curves: dict[tuple[str, str], dict[int, float]], path: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, len(SPLITS), sharey=True)
    for panel, (split, title) in zip(panels, SPLITS.items(), strict=True):
        for server, label in SERVERS.items():
            curve = curves[split, server]
            panel.plot(list(curve), list(curve.values()), marker=".", label=label)
        panel.set(title=title, xlabel="Round")
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(axis="y", alpha=0.3)
    panels[0].set_ylabel("Test accuracy")
    panels[0].legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description="Federated averaging on Fashion-MNIST.")
    parser.add_argument("--split", choices=SPLITS, default="iid")
    parser.add_argument("--server", choices=SERVERS, default="average")
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", metavar="FILE", help="train every split and server, and plot")
    args = parser.parse_args()

    settings = itertools.product(SPLITS, SERVERS) if args.plot else [(args.split, args.server)]
    curves: dict[tuple[str, str], dict[int, float]] = {setting: {} for setting in settings}
    for (split, server), curve in curves.items():
        for number, accuracy in train(split, server, args.rounds, args.seed):
            curve[number] = accuracy
            print(f"{split}, {server}, round {number}: test accuracy {accuracy:.1%}", flush=True)
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
