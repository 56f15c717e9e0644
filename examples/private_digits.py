"""Accuracy against epsilon on scikit-learn's digits, with one image at each client.

    python examples/private_digits.py --plot private_digits.png

Three ways to train get the noise that `noise_for_epsilon` gives them. Each is tried at several
learning rates, and is shown at its best. That choice is not counted in epsilon.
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

METHODS = {"sampled": "Gaussian, no seed", "tree": "Tree", "seeded": "Gaussian, --seed"}
EPSILONS, RATES = (1.0, 2.0, 4.0, 8.0, 16.0), (0.3, 1.0, 3.0, 10.0)
HELD_OUT, CLIENTS_PER_ROUND, ROUNDS, CLIP = 397, 100, 56, 1.0
WEIGHTS = (tf.TensorSpec([64, 10]), tf.TensorSpec([10]))


def model_fn() -> Any:
    layer = keras.layers.Dense(10, kernel_initializer="zeros")
    return tff.learning.models.from_keras_model(
        keras.Sequential([keras.Input([64]), layer]),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        input_spec=(tf.TensorSpec([None, 64], tf.float32), tf.TensorSpec([None], tf.int32)),
    )


def process(method: str, epsilon: float | None, learning_rate: float) -> Any:
    """FedAvg that spends `epsilon` in all its rounds; for None, it clips and adds no noise."""
    noise = 0.0
    if epsilon is not None:
        noise = tff.aggregators.noise_for_epsilon(
            epsilon,
            rounds=ROUNDS,
            clients_per_round=CLIENTS_PER_ROUND,
            population=len(train_clients()),
            seeded=method == "seeded",
            tree=method == "tree",
        )
    private = tff.aggregators.DifferentiallyPrivateFactory
    if method == "tree":
        aggregator = private.tree_aggregation(noise, CLIENTS_PER_ROUND, CLIP, WEIGHTS)
    else:
        aggregator = private.gaussian_fixed(noise, CLIENTS_PER_ROUND, CLIP)
    sgd = tff.learning.optimizers.build_sgdm
    return tff.learning.algorithms.build_unweighted_fed_avg(
        model_fn, sgd(1.0), sgd(learning_rate), model_aggregator=aggregator
    )


@functools.cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return (pixels[order] / 16 - 0.3).astype(np.float32), labels[order].astype(np.int32)


def train_clients() -> dict[str, Any]:
    """1,400 clients of one image."""
    pixels, labels = _digits()
    return {str(n): [(pixels[[n]], labels[[n]])] for n in range(HELD_OUT, len(labels))}


def accuracy(method: str, epsilon: float | None, learning_rate: float, repeats: int) -> float:
    """The mean held-out accuracy of some runs, each of which must keep to `epsilon`."""
    package = mapreduce.Package.from_process(process(method, epsilon, learning_rate))
    pixels, labels = (column[:HELD_OUT] for column in _digits())
    scores = []
    for repeat in range(repeats):
        with tempfile.TemporaryDirectory() as out:
            run = beam_pipelines.run_rounds(
                package,
                train_clients(),
                ROUNDS,
                out,
                seed=None if method == "sampled" else repeat,
                max_epsilon=epsilon,
                pipeline_options=["--runner=inline"],
            )
            assert run.rounds == ROUNDS
            logits = package.model_export.predict(package.get_model_weights(run.state()), pixels)
        scores.append(np.mean(logits.argmax(axis=1) == labels))
    return float(np.mean(scores))


def plot(curves: dict[str, list[float]], without_noise: float, path: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, curve in curves.items():
        axes.plot(EPSILONS, curve, marker="o", label=label)
    axes.axhline(without_noise, color="grey", linestyle=":", label="No noise")
    axes.set(xlabel="Epsilon, at delta 1e-5", ylabel="Held-out accuracy", xscale="log")
    axes.set_xticks(EPSILONS, [f"{epsilon:g}" for epsilon in EPSILONS])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures accuracy against epsilon.")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", metavar="FILE")
    args = parser.parse_args()

    def best(method: str, epsilon: float | None) -> float:
        score, rate = max((accuracy(method, epsilon, r, args.repeats), r) for r in RATES)
        print(f"{METHODS[method]}, epsilon {epsilon}: {score:.1%} at rate {rate}", flush=True)
        return score

    curves = {name: [best(method, each) for each in EPSILONS] for method, name in METHODS.items()}
    without_noise = best("sampled", None)
    if args.plot:
        plot(curves, without_noise, args.plot)


if __name__ == "__main__":
    main()
