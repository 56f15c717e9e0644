from collections import OrderedDict

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff

simulation = tff.simulation
NUMBERS = tff.FederatedType(tff.SequenceType(np.int64), tff.CLIENTS)
WORDS = tff.FederatedType(tff.SequenceType(np.str_), tff.CLIENTS)
STATE = tff.FederatedType(np.int64, tff.SERVER)
count_to = tff.tensorflow.computation(lambda n: tf.data.Dataset.range(n), np.int64)
add_up = tff.tensorflow.computation(lambda d: d.reduce(np.int64(0), tf.add), NUMBERS.member)
start = tff.federated_computation(lambda: tff.federated_value(np.int64(0), tff.SERVER))


def total(datasets):
    return tff.federated_sum(tff.federated_map(add_up, datasets))


def test_the_one_fitting_dataset_is_found_at_any_depth():
    @tff.federated_computation(OrderedDict(words=WORDS, inner=(STATE, NUMBERS), nothing=()))
    def body(words, inner, nothing):
        return inner[0], total(inner[1])

    composed = simulation.compose_dataset_computation_with_computation(count_to, body)
    assert str(composed.type_signature.parameter) == (
        "<words={str*}@CLIENTS,inner=<int64@SERVER,{int64}@CLIENTS>,nothing=<>>"
    )
    assert composed([["a"], []], (7, [3, 5]), ()) == (7, 13)


@pytest.mark.parametrize(
    ("parameter", "error", "message"),
    [
        (WORDS, simulation.SequenceTypeNotAssignableError, r"makes int64\*.*takes str\*"),
        (STATE, simulation.SequenceTypeNotFoundError, "dataset at CLIENTS"),
        (
            tff.FederatedType(NUMBERS.member, tff.SERVER),
            simulation.SequenceTypeNotFoundError,
            "dataset at CLIENTS",
        ),
        (OrderedDict(train=NUMBERS, test=NUMBERS), TypeError, "train, test"),
    ],
)
def test_a_body_without_exactly_one_fitting_dataset(parameter, error, message):
    body = tff.federated_computation(lambda argument: argument, parameter)
    with pytest.raises(error, match=message):
        simulation.compose_dataset_computation_with_computation(count_to, body)


def test_a_process_keeps_its_class_and_attributes_and_the_original_its_next():
    class Counter(tff.templates.IterativeProcess):
        def describe(self):
            return self.label

    step = tff.federated_computation(lambda state, data: total(data), STATE, NUMBERS)
    process = Counter(start, step)
    process.label = "mine"
    composed = simulation.compose_dataset_computation_with_iterative_process(count_to, process)
    assert composed.describe() == "mine"
    assert composed.next(composed.initialize(), [4]) == 6
    assert process.next is step


def test_a_learning_process_keeps_every_public_attribute():
    import keras

    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    batch = (tf.TensorSpec([None, 1]), tf.TensorSpec([None, 1]))
    process = tff.learning.algorithms.build_unweighted_fed_avg(
        tff.learning.models.functional_model_from_keras(
            model, keras.losses.MeanSquaredError(), batch
        ),
        tff.learning.optimizers.build_sgdm(0.1),
        model_aggregator=tff.learning.dp_aggregator(1.0, 100),
    )
    rows = tff.SequenceType((tff.TensorType(np.float32, [1]),) * 2)
    batching = tff.tensorflow.computation(lambda dataset: dataset.batch(2), rows)
    composed = simulation.compose_dataset_computation_with_learning_process(batching, process)
    assert composed.next.type_signature.parameter[1].member == rows
    assert composed.privacy.noise_multiplier == pytest.approx(1.0)
    assert composed.model_export is not None
    for name in dir(process):
        if not name.startswith("_") and name not in ("next", "data_path"):
            assert getattr(composed, name) == getattr(process, name), name


def test_a_learning_process_must_take_exactly_one_dataset():
    def compose(data_type):
        def step(state, data):
            return tff.learning.templates.LearningProcessOutput(state, state)

        process = tff.learning.templates.LearningProcess(
            start,
            tff.federated_computation(step, STATE, data_type),
            tff.tensorflow.computation(lambda state: state, np.int64),
            tff.tensorflow.computation(lambda state, weights: weights, np.int64, np.int64),
        )
        simulation.compose_dataset_computation_with_learning_process(count_to, process)

    with pytest.raises(TypeError, match="dataset at CLIENTS"):
        compose(tff.FederatedType(np.int64, tff.CLIENTS))
    with pytest.raises(TypeError, match="CLIENTS"):
        compose((NUMBERS, WORDS))
    with pytest.raises(TypeError, match="must be a LearningProcess"):
        simulation.compose_dataset_computation_with_learning_process(count_to, start)
