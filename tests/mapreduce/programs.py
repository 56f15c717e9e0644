"""Small programs with answers that can be worked out by hand, and a way to run a package."""

from collections import OrderedDict

import keras
import numpy as np
import tensorflow as tf
from google.protobuf import text_format

import mapreduce
import tfbackend as tff
from tfbackend.graphs import columns
from tfbackend.language import leaves
from tfbackend.language.intrinsics import at_clients, at_server
from tfbackend.rounds import worker_cache
from tfbackend.rounds.values import to_leaves, to_value
from tfbackend.runtime import keys, staged_runner

local = tff.tensorflow.computation


def int_round(body):
    return tff.federated_computation(body, at_server(np.int32), at_clients(np.int32))


def process(initial_state, next_round):
    initialize = tff.federated_computation(lambda: tff.federated_value(initial_state, tff.SERVER))
    return tff.templates.IterativeProcess(initialize, next_round)


def config(text):
    wrapped = f"graph_options {{ rewrite_options {{ {text} }} }}"
    return text_format.Parse(wrapped, tf.compat.v1.ConfigProto())


BYPASS = config("disable_meta_optimizer: true")


def spread():
    """Two stages. The state adds up the squared deviations from each round's mean."""

    @tff.federated_computation(at_server(np.float32), at_clients(np.float32))
    def next_round(total, values):
        mean = tff.federated_mean(values)
        pairs = (values, tff.federated_broadcast(mean))
        squares = tff.federated_sum(tff.federated_map(local(lambda x, m: (x - m) ** 2), pairs))
        new_total = tff.federated_map(local(lambda a, b: a + b), (total, squares))
        return new_total, tff.federated_zip(OrderedDict(mean=mean, squares=squares))

    return process(0.0, next_round)


def secure_round(dtype=np.int32, bound=255):
    @tff.federated_computation(at_server(np.int32), at_clients(dtype))
    def next_round(state, values):
        totals = OrderedDict(
            bounded=tff.federated_secure_sum(values, dtype(bound)),
            modular=mapreduce.federated_secure_modular_sum(values, dtype(7)),
        )
        return state, tff.federated_zip(totals)

    return next_round


def swapped_fields():
    """Every dict has two fields of one type, which are never in alphabetical order."""
    pair = OrderedDict(b=np.float32, a=np.float32)

    @local(tff.SequenceType(pair), pair)
    def work(rows, state):
        b, a = rows.reduce((0.0, 0.0), lambda s, row: (s[0] + row["b"], s[1] + row["a"]))
        return OrderedDict(b=b * state["b"], a=a * state["a"])

    @tff.federated_computation(at_server(pair), at_clients(tff.SequenceType(pair)))
    def next_round(state, rows):
        total = tff.federated_sum(tff.federated_map(work, (rows, tff.federated_broadcast(state))))
        return total, tff.federated_zip(OrderedDict(z=total["b"], y=total["a"]))

    return process(OrderedDict(b=2.0, a=3.0), next_round)


def word_ids(vocabulary_file):
    """Counts words by their ids in a table from a file, and in another of the reverse order."""
    words = vocabulary_file.read_text("utf-8").split()

    @local(tff.SequenceType(np.str_))
    def count(text):
        from_file = tf.lookup.TextFileInitializer(str(vocabulary_file), tf.string, -2, tf.int64, -1)
        reverse = tf.lookup.KeyValueTensorInitializer(words[::-1], tf.range(3, dtype=tf.int64))
        batch = text.batch(100).get_single_element()
        ids = [tf.lookup.StaticHashTable(each, 3).lookup(batch) for each in (from_file, reverse)]
        return [tf.reduce_sum(tf.one_hot(each, 4, dtype=tf.int32), 0) for each in ids]

    return tff.federated_computation(
        lambda text: tff.federated_sum(tff.federated_map(count, text)),
        at_clients(tff.SequenceType(np.str_)),
    )


def network():
    layers = [
        keras.layers.Dense(3, activation="tanh"),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.25),
        keras.layers.Dense(1),
    ]
    return keras.Sequential([keras.Input([2]), *layers])


def keras_fed_avg(build_network=network, rate=0.1, **options):
    def model_fn():
        spec = (tf.TensorSpec([None, 2], tf.float32), tf.TensorSpec([None, 1], tf.float32))
        loss = keras.losses.MeanSquaredError()
        return tff.learning.models.from_keras_model(build_network(), loss, spec)

    optimizer = tff.learning.optimizers.build_sgdm(rate)
    return tff.learning.algorithms.build_weighted_fed_avg(model_fn, optimizer, **options)


def run_package(package, clients, state=None):
    """One round in the kernel, with each client in a shard of its own: the state and the output."""
    server = worker_cache.initial_state(package)
    if state is not None:
        server = to_leaves(state, package.state_type)
    shards = [_shard(str(n), client, package.client_type) for n, client in enumerate(clients)]
    runner = staged_runner.StagedRunner(package.staged)
    result = runner.run(server, [shards], keys.round_key(None, 1)).server
    new_state, output = package.signature.split_result(result)
    return (
        to_value(new_state, package.state_type),
        to_value(output, package.output_type),
    )


def _shard(client_id, value, client_type):
    def column_for_each_leaf(values, value_type):
        rows = [to_leaves(each, value_type) for each in values]
        leaf_types = enumerate(leaves.leaf_types(value_type))
        return [columns.Column.of(leaf, [row[n] for row in rows]) for n, leaf in leaf_types]

    if not isinstance(client_type, tff.SequenceType):
        return columns.Shard([client_id], column_for_each_leaf([value], client_type))
    elements = tuple(column_for_each_leaf(value, client_type.element))
    return columns.Shard([client_id], [columns.Sequences(np.array([0, len(value)]), elements)])
