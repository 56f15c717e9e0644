"""Small programs and clients for the tests of rounds and runs. Each is built once."""

import collections
import functools
import json

import numpy as np
import tensorflow as tf

import tfbackend as tff
from tests.learning import small_models
from tfbackend import storage
from tfbackend.mapreduce.package import Package

INLINE = ["--runner=inline"]
NUMBERS = tff.FederatedType(tff.SequenceType(np.int32), tff.CLIENTS)
TOTAL = tff.FederatedType(np.int64, tff.SERVER)


def numbers(count=6):
    """Client i holds 1 to i + 1."""
    return {f"c{index:02d}": list(range(1, index + 2)) for index in range(count)}


def examples(count=5):
    """Clients of unequal size, each a list of (x, y) batches."""
    return {f"c{index}": small_models.client(index, 2 + index) for index in range(count)}


@functools.cache
def package(program):
    return Package.from_process(program())


def log(run_path):
    """The lines of metrics.jsonl, read as strict JSON, less their timings."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    text = storage.read_bytes(storage.join(run_path, "metrics.jsonl")).decode()
    lines = [json.loads(line, parse_constant=refuse) for line in text.splitlines()]
    return [{key: value for key, value in line.items() if key != "seconds"} for line in lines]


def tensors(value):
    """A value's leaves, whatever its containers."""
    if isinstance(value, dict):  # In their own order, which tf.nest would sort.
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in tensors(part)]
    return [value]


def assert_same(actual, expected):
    for left, right in zip(tensors(actual), tensors(expected), strict=True):
        if np.asarray(left).dtype.kind == "f":
            np.testing.assert_allclose(left, right, rtol=1e-4, atol=1e-6)
        else:
            np.testing.assert_array_equal(left, right)


@tff.tensorflow.computation(NUMBERS.member)
def checked_sum(values):
    def add(total, value):
        tf.debugging.assert_non_negative(value, message="a negative number")
        return total + tf.cast(value, tf.int64)

    return values.reduce(tf.constant(0, tf.int64), add)


def _process(next_fn):
    @tff.federated_computation
    def initialize():
        return tff.federated_value(np.int64(0), tff.SERVER)

    return tff.templates.IterativeProcess(initialize, next_fn)


@functools.cache
def running_total():
    """The state doubles and gains the cohort's sum, so it depends on every round and its order."""

    @tff.tensorflow.computation(np.int64, np.int64)
    def update(state, total):
        return 2 * state + total

    @tff.federated_computation(TOTAL, NUMBERS)
    def next_fn(state, values):
        total = tff.federated_sum(tff.federated_map(checked_sum, values))
        return tff.federated_map(update, (state, total)), collections.OrderedDict(total=total)

    return _process(next_fn)


@functools.cache
def noisy_total():
    """Like a private round, it gives another state each time that it runs."""

    @tff.tensorflow.computation(np.int64, np.int64)
    def update(state, total):
        added = total + tf.random.uniform([], 0, 2**40, tf.int64)
        return state + added, added

    @tff.federated_computation(TOTAL, NUMBERS)
    def next_fn(state, values):
        total = tff.federated_sum(tff.federated_map(checked_sum, values))
        updated = tff.federated_map(update, (state, total))
        return updated[0], updated[1]

    return _process(next_fn)


@functools.cache
def squared_deviations():
    """Two stages. Each client's sum is carried to the second, where a sum of 13 fails."""

    @tff.tensorflow.computation(np.int64)
    def to_float(total):
        return tf.cast(total, tf.float32)

    @tff.tensorflow.computation(np.float32, np.float32)
    def deviation(own, mean):
        tf.debugging.assert_none_equal(own, 13.0, message="unlucky")
        return tf.square(own - mean)

    @tff.federated_computation(NUMBERS)
    def spread(values):
        own = tff.federated_map(to_float, tff.federated_map(checked_sum, values))
        mean = tff.federated_mean(own)
        squares = tff.federated_map(deviation, (own, tff.federated_broadcast(mean)))
        return collections.OrderedDict(mean=mean, squares=tff.federated_sum(squares))

    return spread


@functools.cache
def secure_sums():
    """Each client has a number for each kind of secure sum."""
    member = collections.OrderedDict(bounded=np.int32, modular=np.int32, wide=np.int32)

    @tff.federated_computation(tff.FederatedType(member, tff.CLIENTS))
    def sums(values):
        return collections.OrderedDict(
            bounded=tff.federated_secure_sum(values.bounded, 255),
            modular=tff.backends.mapreduce.federated_secure_modular_sum(values.modular, 7),
            wide=tff.federated_secure_sum(values.wide, 2**31 - 1),
        )

    return sums


def secure_clients(bounded=(255, 255, 255), modular=(5, 4, 0), wide=(1, 2, 3)):
    rows = zip("abc", bounded, modular, wide, strict=True)
    return {name: {"bounded": b, "modular": m, "wide": w} for name, b, m, w in rows}


@functools.cache
def random_draws():
    """Sums a random number from each client."""

    @tff.tensorflow.computation(NUMBERS.member)
    def draw(values):
        return tf.random.uniform([], 0, 2**40, tf.int64)

    @tff.federated_computation(NUMBERS)
    def draws(values):
        return tff.federated_sum(tff.federated_map(draw, values))

    return draws


@functools.cache
def fed_adam():
    server = small_models.optimizers.build_adam(0.05)
    return small_models.fed_avg(small_models.linear_functional(), server=server)


@functools.cache
def fed_sgd_with_momentum():
    server = small_models.optimizers.build_sgdm(1.0, momentum=0.5)
    return small_models.fed_avg(small_models.linear_functional(), server=server)


@functools.cache
def fed_eval():
    return small_models.algorithms.build_fed_eval(small_models.linear_keras)


@functools.cache
def private_fed_avg():
    factory = tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(1.0, 100, 1.0)
    return small_models.algorithms.build_unweighted_fed_avg(
        small_models.linear_functional(),
        small_models.optimizers.build_sgdm(0.1),
        model_aggregator=factory,
    )
