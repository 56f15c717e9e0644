"""FedAvg as a TFF user writes it: `fed_avg.py MODULE WORKLOAD STYLE [FOLDER]`.

MODULE is `tensorflow_federated` or `tfbackend`. STYLE is one of:

    arrays     the built-in algorithm; a client is a list of NumPy batches
    datasets   the built-in algorithm; a client is a tf.data.Dataset
    operators  written from the core operators, with a Keras model's variables and a `for` loop
    save       writes the built-in algorithm to FOLDER
    load       runs what `save` wrote
    compile    times building the algorithm and its MapReduceForm
"""

import importlib
import json
import pathlib
import sys
import time

import numpy as np
import tensorflow as tf
import workloads

module, workload, style, *folder = sys.argv[1:]
tff = importlib.import_module(module)
layers = tf.keras.layers
shape = (28, 28, 1) if workload == "cnn" else (784,)
input_spec = (tf.TensorSpec((None, *shape), tf.float32), tf.TensorSpec((None,), tf.int32))
first_weights = workloads.initial_weights(workload)


def model_fn():
    if workload == "cnn":
        hidden = [
            layers.Conv2D(32, 3, activation="relu"),
            layers.Conv2D(64, 3, activation="relu"),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dense(128, "relu"),
        ]
    else:
        hidden = [layers.Dense(n, "relu") for _, n in workloads.KERNELS[workload][:-1]]
    return tff.learning.models.from_keras_model(
        tf.keras.Sequential([tf.keras.Input(shape), *hidden, layers.Dense(10)]),
        input_spec=input_spec,
        loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=[tf.keras.metrics.SparseCategoricalAccuracy()],
    )


def built_in():
    optimizer = tff.learning.optimizers.build_sgdm(workloads.CLIENT_RATE)
    return tff.learning.algorithms.build_weighted_fed_avg(model_fn, optimizer)


def from_operators():
    weights_type = tff.to_type([(np.float32, w.shape) for w in first_weights])
    data_type = tff.SequenceType(tff.types.tensorflow_to_type(input_spec))

    @tf.function
    def train(model, weights, dataset):
        variables = list(model.trainable_variables)
        for variable, value in zip(variables, weights, strict=True):
            variable.assign(value)
        examples = 0.0
        for batch in dataset:
            with tf.GradientTape() as tape:
                output = model.forward_pass(batch)
            for variable, step in zip(
                variables, tape.gradient(output.loss, variables), strict=True
            ):
                variable.assign_sub(workloads.CLIENT_RATE * step)
            examples += tf.cast(output.num_examples, tf.float32)
        return [tf.convert_to_tensor(variable) for variable in variables], examples

    @tff.tensorflow.computation(weights_type, data_type)
    def client_update(weights, dataset):
        return train(model_fn(), weights, dataset)

    @tff.federated_computation(
        tff.FederatedType(weights_type, tff.SERVER), tff.FederatedType(data_type, tff.CLIENTS)
    )
    def next_weights(weights, data):
        updates = tff.federated_map(client_update, (tff.federated_broadcast(weights), data))
        return tff.federated_mean(updates[0], updates[1])

    return next_weights


def batches(client):
    if style == "datasets" or module != "tfbackend":
        return tf.data.Dataset.from_tensor_slices(client).batch(workloads.BATCH)
    x, y = client
    size = workloads.BATCH
    return [(x[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]


def time_rounds(state, step, weights_of):
    def run_round(cohort):
        nonlocal state
        state = step(state, cohort)

    rounds = [[batches(client) for client in cohort] for cohort in workloads.cohorts(workload)]
    workloads.report(workload, rounds, run_round, lambda: weights_of(state))


def time_process(initialize, next, set_model_weights, get_model_weights):
    state = set_model_weights(initialize(), (first_weights, []))
    time_rounds(
        state, lambda *given: fields(next(*given))[0], lambda s: fields(get_model_weights(s))[0]
    )


def fields(result):
    return list(result.values() if isinstance(result, dict) else result)


def load(name):
    nothing = tff.federated_computation(lambda: ())
    proto_class = type(tff.framework.serialize_computation(nothing))
    proto = proto_class.FromString(pathlib.Path(*folder, name).read_bytes())
    return tff.framework.deserialize_computation(proto)


PARTS = ("initialize", "next", "set_model_weights", "get_model_weights")

if style == "operators":
    time_rounds(first_weights, from_operators(), list)
elif style == "load":
    time_process(*map(load, PARTS))
elif style == "save":
    process = built_in()
    for part in PARTS:
        proto = tff.framework.serialize_computation(getattr(process, part))
        pathlib.Path(*folder, part).write_bytes(proto.SerializeToString())
    print("{}")
elif style == "compile":
    model_fn()  # Pays for imports, which one side makes lazily.
    start = time.perf_counter()
    tff.backends.mapreduce.get_map_reduce_form_for_computation(built_in().next)
    print(json.dumps({"round_s": time.perf_counter() - start}), flush=True)
else:
    process = built_in()
    time_process(*(getattr(process, part) for part in PARTS))
