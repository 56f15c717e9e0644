"""SCAFFOLD against FedAvg on scikit-learn's digits, with only one digit at each client.

    python examples/scaffold.py --plot scaffold.png
    tfbackend run examples/scaffold.py:process --set algorithm=scaffold \\
        --data examples/scaffold.py:train_clients --rounds 60 --clients_per_round 10 --out run

Each algorithm is tried at several learning rates, and is shown at its best.
"""

import argparse
import functools
import tempfile
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import beam_pipelines
import mapreduce
import tfbackend as tff

ALGORITHMS = {"fed_avg": "FedAvg", "scaffold": "SCAFFOLD"}
RATES = (0.01, 0.03, 0.1, 0.3, 1.0)
HELD_OUT, CLIENTS_PER_DIGIT, CLIENTS_PER_ROUND, EPOCHS, BATCH = 360, 5, 10, 5, 6
TARGET = 0.95


def model_fn() -> Any:
    network = keras.Sequential(
        [keras.Input([64]), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(10)]
    )
    return tff.learning.models.from_keras_model(
        network,
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        input_spec=(tf.TensorSpec([None, 64], tf.float32), tf.TensorSpec([None], tf.int32)),
        metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
    )


def process(algorithm: str = "scaffold", learning_rate: float = 0.1) -> Any:
    """The training process. A client passes over its batches five times."""
    algorithms = tff.learning.algorithms
    build = {"fed_avg": algorithms.build_unweighted_fed_avg, "scaffold": algorithms.build_scaffold}
    training = build[algorithm](model_fn, tff.learning.optimizers.build_sgdm(learning_rate))
    batches = training.next.type_signature.parameter[1].member
    repeat = tff.tensorflow.computation(lambda data: data.repeat(EPOCHS), batches)
    return tff.simulation.compose_dataset_computation_with_learning_process(repeat, training)


def evaluation() -> Any:
    return tff.learning.algorithms.build_fed_eval(model_fn)


@functools.cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return (pixels[order] / 16).astype(np.float32), labels[order].astype(np.int32)


def train_clients() -> dict[str, Any]:
    """Fifty clients, each with about 29 images of one digit."""
    pixels, labels = (column[HELD_OUT:] for column in _digits())
    return {
        f"{digit}-{share}": [
            (pixels[batch], labels[batch]) for batch in np.array_split(rows, -(-len(rows) // BATCH))
        ]
        for digit in range(10)
        for share, rows in enumerate(
            np.array_split(np.flatnonzero(labels == digit), CLIENTS_PER_DIGIT)
        )
    }


def test_clients() -> dict[str, Any]:
    return {"all": [tuple(column[:HELD_OUT] for column in _digits())]}


def accuracies(algorithm: str, learning_rate: float, rounds: int, seed: int) -> list[float]:
    """The held-out accuracy after each round."""
    keras.utils.set_random_seed(seed)
    with tempfile.TemporaryDirectory() as out:
        run = beam_pipelines.run_rounds(
            process(algorithm, learning_rate),
            train_clients(),
            rounds,
            out,
            clients_per_round=CLIENTS_PER_ROUND,
            seed=seed,
            evaluation=_evaluation_package(),
            eval_data=test_clients(),
            pipeline_options=["--runner=inline"],
        )
    figures = (record["eval"]["client_work"]["eval"] for record in run.records)
    return [each["current_round_metrics"]["accuracy"] for each in figures]


@functools.cache
def _evaluation_package() -> Any:
    return mapreduce.Package.from_process(evaluation())


def rounds_to_target(curve: Any) -> float:
    """The first round with the target's accuracy; infinity if there is none."""
    return next((number for number, value in enumerate(curve, 1) if value >= TARGET), np.inf)


def plot(curves: dict[str, np.ndarray], path: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, curve in curves.items():
        axes.plot(range(1, len(curve) + 1), curve, label=label)
    axes.axhline(TARGET, color="grey", linestyle=":", label=f"{TARGET:.0%}")
    axes.set(title="One digit a client", xlabel="Round", ylabel="Held-out accuracy", ylim=(0.5, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares SCAFFOLD with FedAvg.")
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", metavar="FILE")
    args = parser.parse_args()

    best = {}
    for algorithm, name in ALGORITHMS.items():
        curves = {}
        for rate in RATES:
            runs = [accuracies(algorithm, rate, args.rounds, seed) for seed in range(args.seeds)]
            curves[rate] = curve = np.mean(runs, axis=0)
            reached = f"{TARGET:.0%} in round {rounds_to_target(curve)}"
            print(f"{name} at rate {rate}: {reached}, and {curve[-1]:.1%} at the end", flush=True)
        rate = min(curves, key=lambda rate: (rounds_to_target(curves[rate]), -curves[rate].max()))
        best[f"{name}, rate {rate}"] = curves[rate]
    if args.plot:
        plot(best, args.plot)


if __name__ == "__main__":
    main()
