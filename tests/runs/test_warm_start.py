"""What `initial_state` and an evaluation take from another program's state."""

import functools
import logging
import pathlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import load_run, run_rounds
from mapreduce import Package
from tfbackend import errors
from tfbackend.language import type_protos
from tfbackend.rounds.values import to_value
from tfbackend.runs import warm_start

L = tff.learning
sgd, adam = L.optimizers.build_sgdm, L.optimizers.build_adam
RELEASED = pathlib.Path(__file__).with_name("released") / "fed-avg-v1"
SPEC = {"x": tf.TensorSpec([None, 2]), "y": tf.TensorSpec([None, 1])}
X = np.arange(10, dtype=np.float32).reshape(5, 2) / 10
Y = X[:, :1] - 2 * X[:, 1:]
CLIENTS = {"a": {"x": X, "y": Y}}
FAST = {"batch_size": 5, "xla": False, "pipeline_options": ["--runner=inline"]}
PAIR = tff.TensorType(np.float32, [2])
slow = pytest.mark.slow


def network(frozen=(), lora=None, widths=(2, 2, 1), names=(None,) * 4, dtype=None):
    made = [
        keras.layers.Dense(n, "tanh", name=name, dtype=dtype)
        for n, name in zip(widths, names, strict=False)
    ]
    model = keras.Sequential([keras.Input([2]), *made])
    for index in frozen:
        made[index].trainable = False
    if lora:
        made[0].enable_lora(*lora)
    return model


def wrapped(model):
    return lambda: L.models.from_keras_model(model, keras.losses.MeanSquaredError(), SPEC)


def fed_avg(model, rate=0.5, server=None, **options):
    model = wrapped(model) if isinstance(model, keras.Model) else model
    return L.algorithms.build_weighted_fed_avg(model, sgd(rate), server, **options)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    def train(process, rounds=2, **options):
        out = tmp_path_factory.mktemp("run")
        return run_rounds(process, CLIENTS, rounds, out, **FAST, **options)

    return train


@pytest.fixture(scope="module")
def parent(train):
    return train(fed_avg(network(frozen=[0]), server=adam(0.1)))


def start(process, parent):
    """The package, its first state, and whether that is the parent's whole state."""
    package = Package.from_process(process)
    first = warm_start.first_state(package, parent)
    as_in_a_run = type_protos.deserialize_type(type_protos.serialize_type(package.state_type))
    return package, to_value(first.leaves, as_in_a_run), first.is_whole


def predictions(package, state):
    return package.model_export.predict(package.get_model_weights(state), X)


def assert_predicts_alike(process, parent, rtol=1e-5):
    package, state, _ = start(process, parent)
    expected = predictions(parent.package, parent.state())
    np.testing.assert_allclose(predictions(package, state), expected, rtol=rtol, atol=1e-6)
    return state


def warnings_of(caplog):
    ours = [r for r in caplog.records if r.name.startswith("tfbackend")]
    return "\n".join(r.getMessage() for r in ours if r.levelno >= logging.WARNING)


class TestWeights:
    def test_another_frozen_layer_swaps_nothing_and_keeps_no_moment(self, parent, caplog):
        state = assert_predicts_alike(fed_avg(network(frozen=[1]), server=adam(0.1)), parent)
        assert state["finalizer"]["step"] == 0
        assert not np.any(state["finalizer"]["accumulator"][0])
        assert "such as moments or counters: finalizer" in warnings_of(caplog)

    def test_a_new_head_is_listed_on_both_sides(self, parent, caplog):
        model = network(widths=(2, 2, 3))
        _, state, is_whole = start(fed_avg(model), parent)
        old = parent.state()["global_model_weights"]
        expected = [*old["non_trainable"], *old["trainable"][:2], *model.get_weights()[4:]]
        np.testing.assert_equal(list(state["global_model_weights"]["trainable"]), expected)
        said = warnings_of(caplog)
        assert "not in that run: dense_2/kernel (float32[2,3]), dense_2/bias (float32[3])" in said
        assert "not taken: dense_2/kernel (float32[2,1]), dense_2/bias (float32[1])" in said
        assert not is_whole

    @slow
    def test_lora_is_put_on_changed_and_taken_off(self, parent, train, caplog):
        adapted = network(lora=(1, 3))
        adapted.layers[0].lora_kernel_b.assign(np.ones((1, 2)))
        assert_predicts_alike(fed_avg(adapted), parent)
        tuned = train(fed_avg(network(lora=(1, 3))), initial_state=parent.path)
        assert np.abs(tuned.state()["global_model_weights"]["trainable"][2]).min() > 1e-5
        for lora in (None, (2, 3), (1, 1)):
            caplog.clear()
            assert_predicts_alike(fed_avg(network(lora=lora)), tuned)
            assert "merged in: dense/kernel" in warnings_of(caplog)
        _, state, is_whole = start(fed_avg(network(lora=(1, 3))), tuned)
        np.testing.assert_equal(state, tuned.state())
        assert is_whole

    @slow
    def test_another_dtype_and_the_functional_form(self, parent, caplog):
        loss = keras.losses.MeanSquaredError()
        model = L.models.functional_model_from_keras(network(dtype="float64"), loss, SPEC)
        assert_predicts_alike(fed_avg(model), parent)
        assert "another dtype: dense/kernel (float64[2,2])" in warnings_of(caplog)

    @slow
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"widths": (2, 2, 2, 1)}, r"do not tell which is which: dense/kernel.*\nGive the"),
            ({"widths": (3, 1)}, "no weight has the same path and shape"),
        ],
    )
    def test_refusals(self, parent, tmp_path, options, message):
        process = fed_avg(network(**options))
        with pytest.raises(errors.InputError, match=f"cannot start this run: .*{message}"):
            run_rounds(process, CLIENTS, 1, tmp_path / "run", initial_state=parent.path, **FAST)
        assert not (tmp_path / "run").exists()

    def test_a_released_run_gives_its_layers_from_its_keras_config(self):
        released, layer = load_run(RELEASED), keras.layers.Dense(1, use_bias=False, lora_rank=1)
        assert released.package.contents.weight_tree is None
        assert_predicts_alike(fed_avg(keras.Sequential([keras.Input([2]), layer])), released)


class Heads(keras.Model):
    """Only its code says which layer gives which output."""

    def __init__(self, keys):
        super().__init__()
        self.keys, self.heads = keys, [keras.layers.Dense(1) for _ in keys]

    def call(self, x):
        return {key: head(x) for key, head in zip(self.keys, self.heads, strict=True)}


def headed(keys, subclass):
    x = keras.Input([2])
    model = Heads(keys) if subclass else keras.Model(x, {k: keras.layers.Dense(1)(x) for k in keys})
    spec = SPEC | {"y": dict.fromkeys(keys, SPEC["y"])}
    return fed_avg(lambda: L.models.from_keras_model(model, keras.losses.MeanSquaredError(), spec))


@pytest.mark.parametrize("subclass", [False, pytest.param(True, marks=slow)])
def test_an_output_that_is_replaced_gives_its_weights_to_no_other(tmp_path, subclass):
    clients = {"a": {"x": X, "y": {"age": Y, "price": -Y}}}
    parent = run_rounds(headed(["age", "price"], subclass), clients, 1, tmp_path, **FAST)
    process = headed(["price", "size"], subclass)
    if subclass:
        with pytest.raises(errors.InputError, match="do not tell which is which: heads/dense/"):
            start(process, parent)
        return
    old, new = predictions(parent.package, parent.state()), predictions(*start(process, parent)[:2])
    np.testing.assert_array_equal(new["price"], old["price"])
    assert not any(np.allclose(new["size"], each) for each in old.values())


def functional(frozen, container, seed=0):
    """Two square layers and a head, in dicts or in lists."""
    rng = np.random.default_rng(seed)
    shapes = {"a": (2, 2), "b": (2, 2), "head": (2, 1)}
    values = {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}
    kinds = [name for name in shapes if name not in frozen], list(frozen)

    def predict(weights, x, training):
        if container is list:
            weights = [dict(zip(*each, strict=True)) for each in zip(kinds, weights, strict=True)]
        held = {**weights[0], **weights[1]}
        return functools.reduce(lambda x, name: tf.tanh(x @ held[name]), shapes, x)

    initial = [{name: values[name] for name in kind} for kind in kinds]
    return L.models.FunctionalModel(
        initial_weights=[each if container is dict else list(each.values()) for each in initial],
        predict_on_batch_fn=predict,
        loss_fn=lambda output, label, _: tf.reduce_mean((output - label) ** 2),
        input_spec=SPEC,
    )


@slow
class TestOtherModels:
    def test_keys_are_names(self, train):
        parent = train(fed_avg(functional(["a"], dict)))
        assert_predicts_alike(fed_avg(functional(["b"], dict, seed=1)), parent)

    def test_lists_are_taken_only_where_no_swap_is_possible(self, train):
        parent = train(fed_avg(functional(["a"], list)))
        assert_predicts_alike(fed_avg(functional(["a"], list, seed=1), rate=0.1), parent)
        with pytest.raises(errors.InputError, match=r"could be swapped \(float32\[2,2\]\)"):
            start(fed_avg(functional(["b"], list)), parent)
        base = train(fed_avg(functional(["a", "b"], list)))
        assert_predicts_alike(fed_avg(functional([], list, seed=1)), base)

    def test_a_variable_model_is_matched_by_its_variables_names(self, train):
        def model_fn(frozen, names):
            model = L.models.model_from_functional(functional(frozen, list, seed=len(names[0])))
            variables = [*model.trainable_variables, *model.non_trainable_variables]
            for variable, name in zip(variables, names, strict=True):
                variable._handle_name = f"{name}:0"
            return model

        parent = train(fed_avg(lambda: model_fn(["a"], ["second", "head", "first"])))
        assert_predicts_alike(fed_avg(lambda: model_fn(["b"], ["first", "head", "second"])), parent)


class TestTheRestOfTheState:
    def test_moments_go_on_under_todays_hyperparameters(self, parent, caplog):
        process = fed_avg(network(frozen=[0]), 0.25, adam(0.5, beta_1=0.5))
        _, state, is_whole = start(process, parent)
        expected = parent.state()
        expected["client_work"]["learning_rate"] = 0.25
        expected["finalizer"].update(learning_rate=0.5, beta_1=0.5)
        np.testing.assert_equal(state, expected)
        assert is_whole and state["finalizer"]["step"] == 2 and not warnings_of(caplog)

    @slow
    def test_moments_of_another_optimizer_with_the_same_type_do_not(self, parent):
        _, state, is_whole = start(
            fed_avg(network(frozen=[0]), server=L.optimizers.build_yogi(0.1)), parent
        )
        assert state["finalizer"]["step"] == 0 and not is_whole

    @slow
    def test_a_schedule_goes_on_only_if_it_is_the_same(self, train):
        def process(decay, rate=0.5):
            schedule = keras.optimizers.schedules.ExponentialDecay(1.0, 1, decay)
            return fed_avg(network(), rate, L.optimizers.schedule_learning_rate(sgd(), schedule))

        parent = train(process(0.5))
        for today, step, rate in ((process(0.5, 0.1), 2, 0.25), (process(0.9), 0, 1.0)):
            finalizer = start(today, parent)[1]["finalizer"]
            assert (finalizer["round_num"], finalizer["optimizer"]["learning_rate"]) == (step, rate)

    @slow
    def test_a_clipping_norm_is_todays_unless_it_was_learnt_from_the_same_start(self, train):
        def process(norm, is_adaptive=True):
            if is_adaptive:
                norm = tff.aggregators.PrivateQuantileEstimationProcess.no_noise(norm, 0.5, 1.0)
            clipping = tff.aggregators.clipping_factory(norm, tff.aggregators.MeanFactory())
            return fed_avg(network(), server=adam(0.1), model_aggregator=clipping)

        parent = train(process(100.0))
        learnt = parent.state()["aggregator"]
        assert tf.nest.flatten(learnt) != [100.0]
        assert start(process(100.0), parent)[1]["aggregator"] == learnt
        _, state, is_whole = start(process(4.0), parent)
        assert tf.nest.flatten(state["aggregator"]) == [4.0]
        assert state["finalizer"]["step"] == 2 and not is_whole
        fixed, today = train(process(1.0, False)), process(4.0, False)
        expected = tf.nest.flatten(today.initialize().aggregator)
        assert tf.nest.flatten(start(today, fixed)[1]["aggregator"]) == expected


def own_process(rate=0.5, by_class=(1, 2), first=0.0, is_guarded=False):
    """Adds `rate * by_class` times the clients' sum. A guard hides that the settings stay."""
    settings = {"by_class": np.float32(by_class), "rate": np.float32(rate)}
    server = tff.to_type({"settings": {"by_class": PAIR, "rate": np.float32}, "w": PAIR})
    numbers = tff.FederatedType(np.float32, tff.CLIENTS)
    rows = tff.FederatedType(tff.SequenceType(np.float32), tff.CLIENTS)

    @tff.federated_computation
    def initialize():
        return {
            "own": tff.federated_value(first, tff.CLIENTS),
            "settings": tff.federated_value(settings, tff.SERVER),
            "w": tff.federated_value(np.zeros(2, np.float32), tff.SERVER),
        }

    @tff.tensorflow.computation
    def step(settings, w, total):
        new = {"settings": settings, "w": w + settings["rate"] * settings["by_class"] * total}
        old = {"settings": settings, "w": w}
        return tf.cond(total > 0, lambda: new, lambda: old) if is_guarded else new

    at_server = {name: tff.FederatedType(part, tff.SERVER) for name, part in server.items()}

    @tff.federated_computation({"own": numbers, **at_server}, rows)
    def next_fn(state, rows):
        data = tff.federated_map(tff.tensorflow.computation(lambda r: r.reduce(0.0, tf.add)), rows)
        total = tff.federated_sum(data)
        new = tff.federated_map(step, (state["settings"], state["w"], total))
        state = {"own": data, "settings": new["settings"], "w": new["w"]}
        return L.templates.LearningProcessOutput(state, total)

    return initialize, next_fn, {"own": np.float32, **dict(server.items())}


class TestAProcessOfTheUsers:
    def started(self, tmp_path, before, now):
        inline = {"pipeline_options": ["--runner=inline"]}
        run_rounds(before, {"a": [2.0]}, 1, tmp_path / "parent", **inline)
        return run_rounds(
            now, {"b": [1.0]}, 0, tmp_path / "child", initial_state=tmp_path / "parent", **inline
        )

    def test_a_plain_one_has_todays_rate_and_names_what_it_keeps(self, tmp_path, caplog):
        before, now = (
            tff.templates.IterativeProcess(*own_process(*settings)[:2])
            for settings in ((), (0.25, (5, 7), 9.0))
        )
        run = self.started(tmp_path, before, now)
        expected = {"own": 9, "settings": {"by_class": [1, 2], "rate": 0.25}, "w": [1, 2]}
        np.testing.assert_equal(run.state(), expected)
        assert run.client_state() == {"a": 2}
        assert "that run's, not today's: settings.by_class" in warnings_of(caplog)

    def test_an_array_of_hyperparameters_is_todays(self, tmp_path):
        def process(by_class):
            initialize, next_fn, state = own_process(by_class=by_class, is_guarded=True)
            return L.templates.LearningProcess(
                initialize,
                next_fn,
                tff.tensorflow.computation(lambda state: state["w"], state),
                tff.tensorflow.computation(lambda state, w: {**state, "w": w}, state, PAIR),
            )

        state = self.started(tmp_path, process((1, 2)), process((5, 7))).state()
        np.testing.assert_equal([state["settings"]["by_class"], state["w"]], [[5, 7], [1, 2]])


class TestEvaluation:
    @pytest.mark.parametrize(
        ("trained", "evaluated"),
        [
            ({"frozen": [0]}, {"frozen": [1]}),
            pytest.param({"frozen": [0]}, {}, marks=slow),
            pytest.param({"lora": (1, 2)}, {}, marks=slow),
        ],
    )
    def test_each_layer_gets_its_own_weights(self, train, trained, evaluated):
        evaluation = L.algorithms.build_fed_eval(wrapped(network(**evaluated)))
        run = train(fed_avg(network(**trained)), evaluation=evaluation, eval_data=CLIENTS)
        for number, record in enumerate(run.records, 1):
            expected = np.mean((predictions(run.package, run.state(number)) - Y) ** 2)
            found = record["eval"]["client_work"]["eval"]["current_round_metrics"]["loss"]
            assert found == pytest.approx(expected, rel=1e-5)

    @slow
    def test_a_missing_weight_is_refused(self, train):
        evaluation = L.algorithms.build_fed_eval(wrapped(network(names=("a", "b", "other"))))
        process = fed_avg(network(names=("a", "b", "head")))
        with pytest.raises(errors.InputError, match=r"evaluated: it lacks other/kernel.*for head/"):
            train(process, evaluation=evaluation, eval_data=CLIENTS)
