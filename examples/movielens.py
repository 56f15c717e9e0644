"""Predicts the ratings of users who never trained, on GroupLens's MovieLens 100K.

    tfbackend run examples/movielens.py:process --data ml-100k/u.data \\
        --column_names user,item,rating,time --client_column user \\
        --holdout 0.2 --rounds 30 --seed 1 --out movielens-run
    python examples/movielens.py movielens-run ml-100k/u.data

A prediction adds what the server has learnt of the film to how generous the user has been so far.
That comes from the user's earlier ratings, at the client, so the model holds nothing for each user.
"""

import argparse
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import beam_pipelines
import tfbackend as tff

ROW = {"item": np.int32, "rating": np.float32, "time": np.int64}
ITEMS = 1683  # Ids run from 1 to 1,682.
USUAL_RATING = 3.5
MOST_RATINGS = 10_000  # Of one user. The busiest has 737.


def model_fn() -> Any:
    item, generosity = keras.Input([], dtype="int32"), keras.Input([1])
    quality = keras.layers.Embedding(ITEMS, 1, embeddings_initializer="zeros")(item)
    taste = keras.layers.Dense(1, kernel_initializer="zeros")(generosity)
    return tff.learning.models.from_keras_model(
        keras.Model((item, generosity), USUAL_RATING + quality + taste),
        loss=keras.losses.MeanSquaredError(),
        input_spec=make_batches.type_signature.result.element,
        metrics=[keras.metrics.RootMeanSquaredError(name="rmse")],
    )


@tff.tensorflow.computation(tff.SequenceType(ROW))
def make_batches(rows: tf.data.Dataset) -> tf.data.Dataset:
    """Runs at each client, in training and in evaluation."""

    def examples(user: dict[str, tf.Tensor]) -> Any:
        # Strictly earlier, so that no example sees its own rating.
        is_earlier = tf.cast(user["time"] < user["time"][:, None], tf.float32)
        ratings = user["rating"][:, None]
        count = tf.reduce_sum(is_earlier, axis=1, keepdims=True)
        generosity = is_earlier @ (ratings - USUAL_RATING) / (count + 3)  # A few say little.
        return (user["item"], generosity), ratings

    return rows.batch(MOST_RATINGS).map(examples).unbatch().shuffle(1000).batch(32)


def process() -> Any:
    """The training process. Adam at the server lets films that few users rate catch up."""
    fed_avg = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=tff.learning.optimizers.build_sgdm(0.1),
        server_optimizer_fn=tff.learning.optimizers.build_adam(0.05, beta_1=0.5, epsilon=1e-5),
    )
    return tff.simulation.compose_dataset_computation_with_learning_process(make_batches, fed_avg)


def held_out_errors(run_path: str, table: str) -> tuple[float, float]:
    """The RMSE on held-out users of the run's last model, and of each film's mean in training."""
    run = beam_pipelines.load_run(run_path)
    users, items, ratings, _ = np.loadtxt(table, np.int64, unpack=True)
    is_held_out = np.isin(users, np.int64(run.held_out_clients()))
    counts = np.bincount(items[~is_held_out], minlength=ITEMS)
    totals = np.bincount(items[~is_held_out], ratings[~is_held_out], minlength=ITEMS)
    means = np.where(counts, totals / np.maximum(counts, 1), totals.sum() / counts.sum())
    baseline = np.sqrt(np.mean((means[items] - ratings)[is_held_out] ** 2))
    figures = run.records[-1]["eval"]["client_work"]["eval"]["current_round_metrics"]
    return figures["rmse"], float(baseline)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares a run with each film's mean rating.")
    parser.add_argument("run", help="the folder that `tfbackend run --out` wrote")
    parser.add_argument("table", help="u.data")
    args = parser.parse_args()
    model, baseline = held_out_errors(args.run, args.table)
    print(f"RMSE on held-out users: {model:.3f} for the model, {baseline:.3f} for the film's mean")
