"""The mean, the median and the trimmed mean on digits, with a fifth of the clients poisoned.

    python examples/poisoned_digits.py
    tfbackend run examples/poisoned_digits.py:process --set aggregator=median \\
        --data examples/poisoned_digits.py:train_clients --rounds 50 --out run

A poisoned client trains like the others, and then tampers with its update.
"""

import argparse
import functools
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from sklearn.datasets import load_digits

import tfbackend as tff

HELD_OUT, CLIENTS, POISONED, BATCH, BOOST = 360, 10, 2, 12, 10.0
AGGREGATORS = {
    "mean": tff.aggregators.UnweightedMeanFactory(),
    "median": tff.aggregators.MedianFactory(),
    "trimmed_mean": tff.aggregators.TrimmedMeanFactory(0.2),
}
HONEST, SIGN_FLIP, LABEL_FLIP, HUGE = range(4)
ATTACKS = {"none": HONEST, "sign_flip": SIGN_FLIP, "label_flip": LABEL_FLIP, "huge": HUGE}
EXAMPLES = (tf.TensorSpec([None, 64], tf.float32), tf.TensorSpec([None], tf.int32))
MARKED_BATCHES = tff.SequenceType(((np.float32, [None, 64]), (np.int32, [None]), np.int32))


def network() -> keras.Model:
    return keras.Sequential(
        [keras.Input([64]), keras.layers.Dense(64, activation="relu"), keras.layers.Dense(10)]
    )


def model_fn() -> Any:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return tff.learning.models.from_keras_model(network(), loss=loss, input_spec=EXAMPLES)


@tff.tensorflow.computation(MARKED_BATCHES)
def unmark(batches: tf.data.Dataset) -> Any:
    """A client's examples, and the attack that its batches are marked with."""
    attack = batches.reduce(HONEST, lambda _, batch: batch[2])
    return batches.map(lambda pixels, labels, _: (pixels, labels)), attack


@tff.tensorflow.computation
def tamper(result: Any, attack: tf.Tensor) -> Any:
    scale = tf.gather([1.0, -BOOST, BOOST, 0.0], attack)
    offset = tf.where(attack == HUGE, 1e6, 0.0)
    update = tf.nest.map_structure(lambda change: scale * change + offset, result.update)
    return tff.learning.templates.ClientResult(update, result.update_weight)


def process(aggregator: str = "median") -> Any:
    """Federated averaging, put together from its parts to let clients cheat."""
    templates, sgd = tff.learning.templates, tff.learning.optimizers.build_sgdm
    honest = templates.build_model_delta_client_work(
        model_fn, sgd(0.1), tff.learning.ClientWeighting.UNIFORM
    )
    state_type, weights_type, _ = honest.next.type_signature.parameter

    @tff.federated_computation(
        state_type, weights_type, tff.FederatedType(MARKED_BATCHES, tff.CLIENTS)
    )
    def work(state: Any, weights: Any, client_data: Any) -> Any:
        examples, attack = tff.federated_map(unmark, client_data)
        output = honest.next(state, weights, examples)
        result = tff.federated_map(tamper, (output.result, attack))
        return tff.templates.MeasuredProcessOutput(output.state, result, output.measurements)

    first_weights = tff.learning.models.ModelWeights(tuple(network().get_weights()), ())
    factory = tff.aggregators.as_weighted_aggregator(AGGREGATORS[aggregator])
    return templates.compose_learning_process(
        tff.tensorflow.computation(lambda: first_weights),
        templates.build_broadcast_process(weights_type.member),
        templates.ClientWorkProcess(honest.initialize, work),
        factory.create(*work.type_signature.result.result.member),
        templates.build_apply_optimizer_finalizer(sgd(1.0), weights_type.member),
    )


@functools.cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return (pixels[order] / 8 - 1).astype(np.float32), labels[order].astype(np.int32)


def train_clients(attack: str = "sign_flip", seed: int = 0) -> dict[str, Any]:
    """Ten clients with about 144 images each, dealt out at random. Two make the attack."""
    pixels, labels = (column[HELD_OUT:] for column in _digits())
    shares = np.array_split(np.random.default_rng(seed).permutation(len(labels)), CLIENTS)
    clients = {}
    for number, rows in enumerate(shares):
        mark = np.int32(ATTACKS[attack] if number < POISONED else HONEST)
        taught = 9 - labels if mark == LABEL_FLIP else labels
        batches = np.array_split(rows, -(-len(rows) // BATCH))
        clients[f"client-{number:02}"] = [(pixels[each], taught[each], mark) for each in batches]
    return clients


def accuracy(training: Any, clients: dict[str, Any], rounds: int) -> float:
    """Trains on all clients in each round, and tests on images that none of them has."""
    state = training.initialize()
    for _ in range(rounds):
        state = training.next(state, list(clients.values())).state
    trained = network()
    trained.set_weights(training.get_model_weights(state).trainable)
    pixels, labels = (column[:HELD_OUT] for column in _digits())
    return float(np.mean(np.argmax(trained(pixels), axis=1) == labels))


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares aggregators under attack.")
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    for aggregator in AGGREGATORS:
        found: dict[str, list[float]] = {attack: [] for attack in ATTACKS}
        for seed in range(args.seeds):
            keras.utils.set_random_seed(seed)
            training = process(aggregator)
            for attack, figures in found.items():
                figures.append(accuracy(training, train_clients(attack, seed), args.rounds))
        for attack, figures in found.items():
            spread = f"from {min(figures):.1%} to {max(figures):.1%}"
            print(f"{aggregator}, attack {attack}: {np.mean(figures):.1%}, {spread}", flush=True)


if __name__ == "__main__":
    main()
