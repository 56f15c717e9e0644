"""Federated reconstruction and the evaluation of personalisation, against NumPy."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf

import beam_pipelines
import tfbackend as tff
from tests.kernels import Summed, assert_same
from tests.rewrites import rounds
from tfbackend import errors
from tfbackend.graphs.rewrites import dimensions
from tfbackend.learning.optimizers import from_keras
from tfbackend.mapreduce.row_predictions import RowPredictor
from tfbackend.runtime import compiled

Model, algorithms = tff.learning.models.ReconstructionModel, tff.learning.algorithms
sgd, MSE = tff.learning.optimizers.build_sgdm, keras.losses.MeanSquaredError
ITEMS, WIDTH, DECAY = 2048, 32, 0.05
SPEC = tf.TensorSpec([None, 1]), tf.TensorSpec([None, 1])


class User(keras.Layer):
    def __init__(self, start):
        super().__init__()
        decay = keras.regularizers.L2(DECAY)
        self.vector = self.add_weight((1, WIDTH), start, regularizer=decay)

    def call(self, items):
        return tf.reduce_sum(self.vector * items, axis=-1)


def factorisation(start="uniform"):
    items, user = keras.layers.Embedding(ITEMS, WIDTH, name="items"), User(start)
    return Model.from_keras_model_and_layers(
        keras.Sequential([items, user]),  # Not built.
        global_layers=[items],
        local_layers=[user],
        input_spec=(tf.TensorSpec([None, 1], tf.int32), SPEC[1]),
    )


def ratings(sizes):
    return rounds.batches(lambda rng, rows: rng.integers(0, 5, [rows, 1], np.int32), sizes)


def by_hand(table, client, rate):
    """The client's table after both phases, and its squared errors in the second."""
    table, user, squares = table.copy(), np.ones(WIDTH), []
    for ids, labels in client[0::2]:
        rows = table[ids[:, 0]]
        user -= 0.1 * (2 * (rows @ user - labels[:, 0]) @ rows / len(ids) + 2 * DECAY * user)
    for ids, labels in client[1::2]:
        error = table[ids[:, 0]] @ user - labels[:, 0]
        np.subtract.at(table, ids[:, 0], rate * 2 * np.outer(error, user) / len(ids))
        squares += list(error**2)
    return table, squares


def test_a_round_is_the_papers_and_pays_only_for_the_rows_that_it_touches():
    process = algorithms.build_fed_recon(
        lambda: factorisation("ones"), loss_fn=MSE, client_optimizer_fn=sgd(0.01)
    )
    state, sound = process.initialize(), ratings([(3, 3, 3, 1), (2,), (), (3, 2, 1)])
    (table,), others = process.get_model_weights(state)
    spoilt = [(sound[0][0][0], np.full([3, 1], np.nan, np.float32)), sound[0][1]]
    clients = [spoilt, *sound]  # Its local vector must not reach the next client.
    engine, block = compiled.CompiledEngine(), process.next.to_building_block()
    output = engine.run(block, (state, clients), 5, process.next.type_signature.result)

    tables, squares = zip(*(by_hand(table, client, 0.01) for client in sound), strict=True)
    mean = np.average(tables, axis=0, weights=list(map(len, squares)))
    assert others == []
    assert_same(process.get_model_weights(output.state).trainable, [mean])
    figures = {"train": {"loss": np.mean(np.concatenate(squares))}, "rejected_clients": 1}
    assert_same(dict(output.metrics["client_work"]), figures)
    kernel = engine.runner(block).stages[0].kernel
    assert kernel.fast_path().blockers == []
    ops = [op for op in rounds.ops_for_each_client(kernel) if op.type not in ("While", "If")]
    assert max(dimensions.at_least(v.shape) for op in ops for v in op.outputs) < ITEMS


@pytest.mark.slow
def test_statistics_move_only_after_reconstruction_and_a_weight_must_be_finite():
    def model_fn():
        norm, head = keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dense(1)
        network = keras.Sequential([keras.Input([1]), norm, keras.layers.Dropout(0.5), head])
        return Model.from_keras_model_and_layers(
            network, global_layers=network.layers[:2], local_layers=[head], input_spec=SPEC
        )

    process = algorithms.build_fed_recon(
        model_fn, loss_fn=MSE, client_weighting=lambda totals: 1 / totals["loss"][1]
    )
    first, second = np.float32([[100], [300]]), np.float32([[2], [6]])
    output = process.next(process.initialize(), [[(first, second), (second, second)], []])
    assert_same(
        process.get_model_weights(output.state).non_trainable, [np.ones(1) * 2, np.ones(1) * 2.5]
    )
    assert output.metrics["client_work"]["rejected_clients"] == 1


@pytest.mark.slow
def test_a_run_evaluates_resumes_without_a_seed_and_refuses_to_predict(tmp_path):
    clients = dict(zip("ab", ratings([(3, 3, 2), (2, 2)]), strict=True))

    def launch(count, **options):
        return beam_pipelines.run_rounds(
            algorithms.build_fed_recon(factorisation, loss_fn=MSE),
            clients,
            rounds=count,
            out=tmp_path,
            eval_data=clients,
            pipeline_options=["--runner=inline"],
            **options,
        )

    evaluation = algorithms.build_fed_recon_eval(factorisation, loss_fn=MSE)
    launch(1, evaluation=evaluation)
    run = launch(2)
    for record in run.records:  # By the evaluation that was named, and then by the package's own.
        weights = run.package.get_model_weights(run.state(record["round"]))
        state = evaluation.set_model_weights(evaluation.initialize(), weights)
        expected = evaluation.next(state, list(clients.values())).metrics
        assert_same(*(each["client_work"]["eval"] for each in (record["eval"], expected)))
    assert list(run.package.contents.weight_tree.paths().values()) == ["items/embeddings"]
    with pytest.raises(errors.InputError, match="needs each client's local variables"):
        RowPredictor(run.package)


def own_bias(**changes):
    network = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    kernel, bias = network.weights
    groups = {
        "global_trainable_variables": [kernel],
        "global_non_trainable_variables": [],
        "local_trainable_variables": [bias],
        "local_non_trainable_variables": [],
    }
    return Model.from_keras_model_and_variables(network, input_spec=SPEC, **groups | changes)


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        ({"model_fn": keras.Sequential}, TypeError, "must return a ReconstructionModel"),
        ({"loss_fn": MSE()}, TypeError, "`loss_fn` must be a function of no arguments"),
        ({"metrics_fn": lambda: [keras.metrics.Sum("loss")]}, ValueError, "called 'loss'"),
        ({"reconstruction_optimizer_fn": keras.optimizers.SGD()}, TypeError, "a function of no"),
        ({"dataset_split_fn": lambda dataset: dataset}, TypeError, "must return two datasets"),
        ({"client_weighting": lambda totals: totals["loss"]}, ValueError, "must return one number"),
        ({"model_aggregator_factory": "mean"}, TypeError, "must be an aggregation factory"),
        (
            {"model_fn": lambda: own_bias(local_non_trainable_variables=[tf.Variable(0.0)])},
            ValueError,
            "not among `keras_model`'s weights",
        ),
    ],
)
def test_a_bad_argument_is_named(changes, kind, message):
    with pytest.raises(kind, match=message):
        algorithms.build_fed_recon(**{"model_fn": own_bias, "loss_fn": MSE} | changes)


def test_drawing_the_local_variables_leaves_the_users_random_numbers_alone():
    model = own_bias()
    np.random.seed(1)
    algorithms.build_fed_recon_eval(lambda: model, loss_fn=MSE)
    assert np.random.rand() == np.random.RandomState(1).rand()


def test_the_halves_of_a_shuffled_dataset_never_overlap_and_need_no_tf_data():
    def work(numbers):
        shuffled = numbers.shuffle(100).batch(2)
        halves = Model.build_dataset_split_fn(split_dataset=True)(shuffled)
        return [half.reduce(np.int64(0), lambda n, x: n + tf.reduce_sum(x)) for half in halves]

    summed, bits = Summed(work, tff.SequenceType(np.int64)), [2**n for n in range(41)]
    first, second = summed([bits])
    assert (first & second, first | second) == (0, sum(bits))
    assert summed.tf_data_operations() == set()
    endless = Model.build_dataset_split_fn(1, 3, 1, 2, True)(tf.data.Dataset.counter())
    assert [list(half.as_numpy_iterator()) for half in endless] == [[0, 2, 4], [1, 3]]


def test_a_split_must_end():
    with pytest.raises(ValueError, match="never finish"):
        Model.build_dataset_split_fn(post_recon_epochs=-1)


def test_each_strategy_starts_afresh_and_a_sample_keeps_its_clients_rows_together():
    def model_fn():
        network = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
        return tff.learning.models.from_keras_model(network, MSE(), SPEC)

    def measure(model, dataset):  # Not a `tf.function`, and it never resets the metrics.
        for batch in dataset.batch(1):
            model.forward_pass(batch, training=False)
        total, count = model.report_local_unfinalized_metrics()["loss"]
        return collections.OrderedDict(total=total, count=count)

    def doubled(model, train_data, test_data):
        (kernel,) = model.trainable_variables
        kernel.assign(2 * kernel)
        return measure(model, train_data)

    strategies = {"first": lambda: doubled, "again": lambda: doubled}
    evaluate = algorithms.build_personalization_eval_computation(model_fn, strategies, measure, 3)
    example = np.float32([1]), np.float32([0])
    clients = [{"train_data": [example] * 2 * n, "test_data": [example] * n} for n in range(5)]
    metrics = evaluate(([np.float32([[3]])], []), clients)
    counts = metrics["baseline_metrics"]["count"]
    assert len(set(counts)) == len(counts) == 3
    assert_same(metrics["baseline_metrics"]["total"], 9 * counts)
    for name in strategies:
        assert_same(list(metrics[name].values()), [72 * counts, 2 * counts])


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.5)),
        lambda: keras.optimizers.SGD(0.5, loss_scale_factor=128),
    ],
)
def test_a_keras_optimizer_does_not_unscale_gradients_that_were_never_scaled(make):
    weights = [tf.constant([1.0])]
    optimizer = from_keras.as_optimizer(make, "optimizer_fn", weights)
    step = tf.function(lambda: optimizer.next(optimizer.initialize(None), weights, weights)[1])
    assert step()[0].numpy() == 0.5


def test_exclusions_from_weight_decay_are_refused():
    optimizer = keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    with pytest.raises(ValueError, match="`client_optimizer_fn` uses `exclude_from_weight_decay`"):
        algorithms.build_fed_recon(own_bias, loss_fn=MSE, client_optimizer_fn=lambda: optimizer)


@pytest.mark.slow
def test_the_errors_lead_from_a_personalisation_to_a_program_that_runs(tmp_path):
    def model_fn():
        network = keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)])
        return tff.learning.models.from_keras_model(network, MSE(), SPEC)

    def measure(model, dataset):
        for batch in dataset.batch(4):
            model.forward_pass(batch, training=False)
        return {"total": model.report_local_unfinalized_metrics()["loss"][0]}

    def run(program):
        clients = {"only": [(np.float32([x]), np.float32([0])) for x in (1, 2, 3)]}
        return beam_pipelines.run_rounds(
            program, clients, rounds=1, out=tmp_path / "run", pipeline_options=["--runner=inline"]
        )

    def process(step, data_type):
        weights = tff.learning.models.ModelWeights([np.float32([[2]])], [])
        return tff.templates.IterativeProcess(
            tff.federated_computation(lambda: tff.federated_value(weights, tff.SERVER)),
            tff.federated_computation(lambda w, data: (w, step(w, data)), weights_type, data_type),
        )

    compare = algorithms.build_personalization_eval_computation(model_fn, {}, measure)
    weights_type, data_type = compare.type_signature.parameter
    with pytest.raises(TypeError, match="IterativeProcess"):
        run(compare)
    with pytest.raises(errors.InputError, match="take one and divide it"):
        run(process(compare, data_type))
    divide = tff.tensorflow.computation(
        lambda rows: {"train_data": rows.take(1), "test_data": rows.skip(1)}
    )
    rows_type = tff.FederatedType(data_type.member[0], tff.CLIENTS)
    done = run(process(lambda w, rows: compare(w, tff.federated_map(divide, rows)), rows_type))
    assert done.records[-1]["output"]["baseline_metrics"]["total"] == [4**2 + 6**2]
