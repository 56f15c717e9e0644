"""The evaluation that a package holds equals `build_fed_eval` after the same preprocessing."""

import copy
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from mapreduce import Package
from tests.learning.small_models import (
    SPEC,
    algorithms,
    linear_functional,
    linear_network,
    optimizers,
    wrap,
)
from tests.learning.test_variable_models import Linear
from tests.scoring import evaluated
from tests.scoring.evaluated import SGD
from tfbackend import errors
from tfbackend.graphs.columns import Shard
from tfbackend.language import leaves
from tfbackend.mapreduce.model_use import client_sample
from tfbackend.rounds import worker_cache
from tfbackend.runs import weights
from tfbackend.runs.spread import sample, summary
from tfbackend.runtime.arguments import packing
from tfbackend.runtime.staged_runner import StagedRunner

templates = tff.learning.templates


def with_dropout_and_statistics():
    layers = [keras.layers.BatchNormalization(), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    return wrap(keras.Sequential(layers), metrics=[keras.metrics.R2Score()])


def reading_its_variables():
    network = linear_network()
    kernel = network.weights[0].value
    return wrap(network, loss=lambda y, p: tf.square(y - p)[:, 0] + tf.reduce_sum(kernel**2))


def composed(model_fn):
    arrays = tff.learning.models.ModelWeights.from_model(model_fn()).convert_variables_to_arrays()
    first = tff.tensorflow.computation(lambda: arrays)
    weights_type = first.type_signature.result
    return templates.compose_learning_process(
        first,
        templates.build_broadcast_process(weights_type),
        templates.build_model_delta_client_work(
            model_fn, SGD, tff.learning.ClientWeighting.NUM_EXAMPLES
        ),
        tff.aggregators.MeanFactory().create(weights_type.trainable, tff.TensorType(np.float32)),
        templates.build_apply_optimizer_finalizer(optimizers.build_sgdm(1.0), weights_type),
    )


BUILDERS = {
    "fed_avg": lambda model: algorithms.build_weighted_fed_avg(model, SGD),
    "fed_prox": lambda model: algorithms.build_unweighted_fed_prox(model, 0.5, SGD),
    "fed_sgd": algorithms.build_fed_sgd,
    "schedule": lambda model: algorithms.build_weighted_fed_avg_with_optimizer_schedule(
        model, lambda _: 0.05, optimizers.build_sgdm
    ),
    "scaffold": lambda model: algorithms.build_scaffold(model, SGD),
    "composed": composed,
}


def case(builder, model):
    return pytest.param(builder, model, marks=pytest.mark.slow, id=builder)


def some_rows(rows):
    return rows.shuffle(9).take(3).map(evaluated.example).batch(2)


@pytest.mark.parametrize(
    ("builder", "model"),
    [
        case("fed_avg", with_dropout_and_statistics),
        case("fed_prox", reading_its_variables),
        pytest.param("fed_sgd", linear_functional(), id="fed_sgd"),
        case("schedule", linear_functional()),
        case("scaffold", Linear),
        case("composed", evaluated.model),
    ],
)
def test_a_loaded_package_evaluates_as_its_python_would(builder, model, tmp_path):
    Package.from_process(evaluated.over_rows(BUILDERS[builder](model), some_rows)).save(tmp_path)
    package, rows = Package.load(tmp_path), evaluated.table(6).groupby("user")
    clients = [each[["a", "b", "y"]].to_dict("records") for _, each in rows]
    shard = Shard(list(rows.groups), packing.pack_clients(clients, package.client_type))
    theirs = Package.from_process(evaluated.over_rows(algorithms.build_fed_eval(model), some_rows))
    trained = worker_cache.initial_state(package)

    def output(evaluation):
        state = weights.state_for(evaluation, package, trained)
        result = StagedRunner(evaluation.staged, xla=False).run(state, [[shard]], key=bytes(32))
        return evaluation.signature.split_result(result.server)[1]

    found, found_type, _ = sample.split(output(package.evaluation), package.evaluation.output_type)
    by_name = dict(zip(leaves.leaf_paths(found_type), found, strict=True))
    names = leaves.leaf_paths(theirs.output_type)
    assert all(name.endswith(("loss", "num_examples")) for name in by_name.keys() - set(names))
    np.testing.assert_allclose([by_name[name] for name in names], output(theirs), rtol=1e-6)


@pytest.mark.slow
def test_the_graphs_hold_no_weights_and_change_neither_fingerprint_nor_random_state():
    def model_fn():
        layers = [keras.layers.Dense(50_000), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
        return wrap(keras.Sequential(layers))

    process = algorithms.build_fed_sgd(model_fn)
    bare = copy.copy(process)
    bare.data_path = None
    packages, draws = [], []
    for program in (process, bare):
        keras.utils.set_random_seed(0)
        packages.append(Package.from_process(program))
        draws.append(keras.initializers.RandomNormal()([3]).numpy().tolist())
    assert packages[0].fingerprint == packages[1].fingerprint and draws[0] == draws[1]
    sizes = [sum(g.proto.ByteSize() for g in each.contents.graphs.values()) for each in packages]
    assert 0 < sizes[0] - sizes[1] < 100_000


def only_in_inference(act):
    def predict(weights, x, training):
        return x @ weights[0][0] if training else act(x @ weights[0][0])

    return tff.learning.models.FunctionalModel(
        initial_weights=((np.ones((2, 1), np.float32),), ()),
        predict_on_batch_fn=predict,
        loss_fn=lambda output, label, sample_weight: tf.reduce_mean(tf.square(output - label)),
        input_spec=SPEC,
    )


def test_a_model_that_cannot_be_evaluated_is_packaged_quietly_with_the_reason(tmp_path):
    process = algorithms.build_fed_sgd(only_in_inference(tf.strings.as_string))
    with warnings.catch_warnings(action="error"):
        Package.from_process(process).save(tmp_path)
    with pytest.raises(
        errors.InputError, match=r"evaluating its model raised TypeError.*\n.*--eval"
    ):
        _ = Package.load(tmp_path).evaluation


def test_a_model_that_calls_python_only_to_be_evaluated_is_packaged_with_the_reason():
    def in_python(x):
        return tf.ensure_shape(tf.numpy_function(np.abs, [x], tf.float32), x.shape)

    process = algorithms.build_fed_sgd(only_in_inference(in_python))
    process._model_export = lambda: None  # A prediction graph that calls Python is refused.
    with pytest.raises(errors.InputError, match="its model calls Python"):
        _ = Package.from_process(process).evaluation


def test_a_process_written_by_hand_has_none():
    data_type = tff.FederatedType(np.float32, tff.CLIENTS)
    total = tff.federated_computation(lambda data: tff.federated_sum(data), data_type)
    with pytest.raises(errors.InputError, match="written by hand"):
        _ = Package.from_process(total).evaluation


def test_the_sample_is_uniform_and_leaves_out_clients_without_examples(monkeypatch):
    monkeypatch.setattr(client_sample, "MAX_CLIENTS", 200)
    at_clients = tff.FederatedType(np.float32, tff.CLIENTS)
    draw = tff.federated_computation(client_sample.aggregate, at_clients, at_clients)
    few = draw([-1.5, np.nan, -np.inf, 7.0], [1.0, 2.0, 1.0, 0.0])
    np.testing.assert_array_equal(np.sort(few["figures"][:, 0]), [-np.inf, -1.5, np.nan])
    many = draw([float(n) for n in range(2000)], [float(n % 2) for n in range(2000)])
    values = many["figures"][:, 0]
    assert (many["clients"], len(set(values)), set(values % 2)) == (1000, 200, {1})
    assert 750 < values.mean() < 1250  # Over six standard errors each way.


def test_metrics_with_no_scalar_among_them_give_an_empty_sample():
    pair = tff.TensorType(np.float32, [2])
    at_clients = [tff.FederatedType(each, tff.CLIENTS) for each in (pair, np.float32)]
    drawn = tff.federated_computation(client_sample.aggregate, *at_clients)([[1.0, 2.0]], [1.0])
    assert (drawn["clients"], drawn["figures"].shape) == (1, (1, 0))


def test_a_loss_that_is_nan_is_the_worst_and_is_counted():
    losses = np.array([1.0, np.inf, np.nan, *range(2, 10)])
    spread = summary.summarise({"loss": losses}, len(losses), str)
    assert [each["client"] for each in spread["worst_tenth"]["worst"]] == ["2", "1"]
    assert spread["worst_tenth"]["metrics"] == {"loss": "NaN"}
    found = spread["metrics"]["loss"]
    assert (found["nan"], found["median"], found["max"]) == (1, 5.5, "Infinity")
