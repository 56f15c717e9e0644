"""A linear model over a table of users, and its figures by user in pandas."""

from collections import OrderedDict

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import tfbackend as tff
from tests.learning.small_models import algorithms, linear_network, optimizers, wrap

ROWS = tff.SequenceType(OrderedDict(a=np.float32, b=np.float32, y=np.float32))
INLINE = ["--runner=inline"]
SGD = optimizers.build_sgdm(0.05)
UNLABELLED, BROKEN = 99.0, 77.0


def model():
    return wrap(linear_network(), metrics=[keras.metrics.MeanAbsoluteError("mae")])


def example(row):
    tf.debugging.assert_none_equal(row["a"], BROKEN, message="a broken sensor")
    return tf.stack([2 * row["a"], row["b"]]), row["y"][tf.newaxis]


def batches(rows):
    return rows.filter(lambda row: row["y"] != UNLABELLED).shuffle(50).map(example).batch(4)


def over_rows(process, pipeline=batches):
    made = tff.tensorflow.computation(pipeline, ROWS)
    return tff.simulation.compose_dataset_computation_with_learning_process(made, process)


def training():
    return over_rows(algorithms.build_weighted_fed_avg(model, SGD))


def table(users=33, seed=0, prefix="u"):
    random = np.random.default_rng(seed)
    user = random.permutation(np.repeat(np.arange(users), random.integers(1, 9, users)))
    a, b = random.normal(size=(2, len(user))).round(3)
    y = (a - b + random.normal(size=users)[user]).round(3)
    return pd.DataFrame({"user": [f"{prefix}{n:02d}" for n in user], "a": a, "b": b, "y": y})


def errors_of(frame, weights):
    kernel, bias = weights
    frame = frame[frame.y != UNLABELLED]
    error = 2 * frame.a * kernel[0, 0] + frame.b * kernel[1, 0] + bias[0] - frame.y
    return frame.assign(loss=error**2, mae=error.abs())


def by_user(frame, weights):
    rows = errors_of(frame, weights).groupby("user")
    return rows.agg(loss=("loss", "mean"), mae=("mae", "mean"), num_examples=("y", "size"))


def weights_of(run, round=None):
    return run.state(round)["global_model_weights"]["trainable"]


def assert_spread(spread, expected):
    shares = {"min": 0, "p10": 0.1, "p25": 0.25, "median": 0.5, "p75": 0.75, "p90": 0.9, "max": 1}
    worst = expected.nlargest(-(-len(expected) // 10), "loss")
    assert spread["clients"] == spread["sampled"] == len(expected)
    assert spread["worst_tenth"]["clients"] == len(worst)
    for name, column in expected.items():
        found = [spread["metrics"][name][key] for key in [*shares, "mean"]]
        found.append(spread["worst_tenth"]["metrics"][name])
        wanted = [*column.quantile(list(shares.values())), column.mean(), worst[name].mean()]
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-6)
