"""SCAFFOLD and personal heads, against simulations in NumPy."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import mapreduce
from beam_pipelines import run_rounds
from tests.learning import small_models
from tests.learning.small_models import BIAS, KERNEL, algorithms, assert_close, optimizers
from tests.rounds.programs import INLINE, package
from tfbackend.rounds import cohorts

RATE, ROUNDS = 0.1, 8
FIRST = np.float32([[1, 0.5], [-0.5, 1]])
# Each client's labels have an offset of its own, so that its gradients pull another way.
CLIENTS = {
    f"c{n}": [(x, y + n) for x, y in small_models.client(n, examples=2 + n)] for n in range(5)
}


def cohort(number):
    return [sorted(CLIENTS)[index] for index in cohorts.Sampling(2, 1).cohort(5, number)]


def launch(program, out, data=CLIENTS, rounds=ROUNDS, **options):
    options = {"seed": 1, "clients_per_round": 2, "pipeline_options": INLINE} | options
    return run_rounds(package(program), data, rounds, out, **options)


@functools.cache
def scaffold():
    return algorithms.build_scaffold(small_models.linear_keras, optimizers.build_sgdm(RATE))


def flat(weights):
    return np.concatenate([np.ravel(weight) for weight in weights])


def simulated_scaffold():
    """Option II as the paper writes it, with the server's control over the clients seen so far."""
    x, controls = flat([KERNEL, BIAS]).astype(np.float64), {}
    for number in range(1, ROUNDS + 1):
        c, reached = np.mean([*controls.values()] or [0 * x], axis=0), []
        for client in cohort(number):
            y, own = x, controls.get(client, c)
            for batch in CLIENTS[client]:
                gradient = flat(small_models.linear_gradients([y[:2, None], y[2:]], *batch))
                y = y - RATE * (gradient - own + c)
            controls[client] = own - c + (x - y) / (len(CLIENTS[client]) * RATE)
            reached.append(y)
        x = np.mean(reached, axis=0)
    return x, controls


@pytest.mark.parametrize("xla", [False, True])
def test_scaffold_equals_the_papers_rule(tmp_path, xla):
    run, (weights, controls) = launch(scaffold, tmp_path, xla=xla), simulated_scaffold()
    assert_close(flat(run.package.get_model_weights(run.state())["trainable"]), weights)
    assert_close({c: flat(own["control"]) for c, own in run.client_state().items()}, controls)


def test_scaffold_runs_in_a_loop_of_calls_that_keeps_the_state_itself():
    state = scaffold().initialize()
    first, own = state.clients, {}
    for ids in map(cohort, range(1, ROUNDS + 1)):
        state = state._replace(clients=[own.get(client, first) for client in ids])
        state = scaffold().next(state, [CLIENTS[client] for client in ids]).state
        own |= zip(ids, state.clients, strict=True)
    weights = scaffold().get_model_weights(state._replace(clients=first))
    assert_close(flat(weights.trainable), simulated_scaffold()[0])


def test_a_client_that_is_rejected_or_has_no_data_gets_no_control(tmp_path):
    [(x, y)] = CLIENTS["c0"]
    data = {"good": [(x, y)], "nan": [(x, y * np.nan)]}
    run = launch(scaffold, tmp_path, data, rounds=1, xla=False)
    own, totals = run.client_state(), run.state()["totals"]
    assert (own["good"]["count"], own["nan"]["count"], totals["count"]) == (1, 0, 1)
    assert_close(totals["control"], small_models.linear_gradients([KERNEL, BIAS], x, y))
    state = scaffold().initialize()
    state = scaffold().next(state._replace(clients=[state.clients] * 2), [[], [(x, y)]]).state
    assert [each["count"] for each in state.clients] == [0, 1]


def two_layers():
    body = keras.layers.Dense(2, use_bias=False, name="body")
    network = keras.Sequential([keras.Input([2]), body, keras.layers.Dense(1, name="top")])
    network.set_weights([FIRST, KERNEL, BIAS])
    return small_models.wrap(network)


@functools.cache
def personal_head():
    return algorithms.build_personal_head(two_layers, optimizers.build_sgdm(RATE / 4))


def simulated_heads():
    server, heads = [FIRST, KERNEL, BIAS], {}
    for number in range(1, ROUNDS + 1):
        reached = []
        for client in cohort(number):
            weights = [server[0], *heads.get(client, server[1:])]
            for x, y in CLIENTS[client]:
                hidden = x @ weights[0]
                error = 2 * (hidden @ weights[1] + weights[2] - y) / len(y)
                gradients = [x.T @ error @ weights[1].T, hidden.T @ error, error.sum(axis=0)]
                weights = [w - RATE / 4 * g for w, g in zip(weights, gradients, strict=True)]
            heads[client] = weights[1:]
            reached.append(weights)
        sizes = [small_models.size(CLIENTS[client]) for client in cohort(number)]
        server = small_models.mean(reached, sizes)
    return server, heads


def test_heads_are_trained_evaluated_and_averaged_for_export(tmp_path):
    held_out = {"c3": CLIENTS["c4"], "stranger": CLIENTS["c1"]}
    evaluation = algorithms.build_personal_head_eval(two_layers)
    options = {"evaluation": evaluation, "eval_data": held_out, "eval_every": 4, "xla": False}
    run, (server, heads) = launch(personal_head, tmp_path / "run", **options), simulated_heads()
    assert_close({c: [*own["head"].values()] for c, own in run.client_state().items()}, heads)

    def squared_errors(head, batches):
        return [(x @ server[0] @ head[0] + head[1] - y) ** 2 for x, y in batches]

    own = squared_errors(heads["c3"], held_out["c3"])
    expected = np.concatenate(own + squared_errors(server[1:], held_out["stranger"])).mean()
    figures = run.records[-1]["eval"]["client_work"]["eval"]["current_round_metrics"]
    assert_close(figures["loss"], expected)

    mapreduce.export_saved_model(run, tmp_path / "model", state=run.state())
    predict = tf.saved_model.load(tmp_path / "model").signatures["serving_default"]
    x = CLIENTS["c0"][0][0]
    assert_close(predict(x=x)["predictions"], x @ server[0] @ server[1] + server[2])


@pytest.mark.parametrize(
    ("head", "positions"), [("body", [0]), (["top", 0], [0, 1, 2]), ([-1], [2])]
)
def test_the_head_is_chosen_by_layer_or_by_position(head, positions):
    state = algorithms.build_personal_head_eval(two_layers, head=head).initialize()
    assert list(state.clients["head"]) == [f"trainable_{n}" for n in positions]


@pytest.mark.parametrize(
    ("model_fn", "head", "hint"),
    [
        (two_layers, "to", "body, top"),
        (two_layers, [3], "the 3 trainable"),
        (two_layers, [], "body, top"),
        (small_models.linear_functional, None, "have no names"),
    ],
)
def test_a_head_that_is_not_there_is_refused(model_fn, head, hint):
    with pytest.raises(ValueError, match=hint):
        algorithms.build_personal_head_eval(model_fn, head=head)


@pytest.mark.slow
def test_a_warm_start_takes_the_controls_at_both_ends_or_at_neither(tmp_path, caplog):
    parent = launch(scaffold, tmp_path / "parent", xla=False)

    def start(name, server):
        sgd = optimizers.build_sgdm(RATE / 2)
        program = functools.partial(
            algorithms.build_scaffold, small_models.linear_keras, sgd, server
        )
        run = launch(program, tmp_path / name, rounds=0, initial_state=parent.path)
        assert_close(run.state()["global_model_weights"], parent.state()["global_model_weights"])
        return run

    slower = start("slower", optimizers.build_sgdm(0.5))
    assert_close(dict(slower.client_state()), dict(parent.client_state()))
    assert slower.state()["totals"]["count"] == len(parent.client_state()) > 0
    assert slower.state()["finalizer"]["learning_rate"] == 0.5 and "not taken" not in caplog.text
    adam = start("adam", optimizers.build_adam(0.1))
    assert adam.state()["totals"]["count"] == len(adam.client_state()) == 0
    assert "The state at the clients is not taken" in caplog.text


@pytest.mark.slow
def test_an_evaluation_with_another_head_is_refused(tmp_path):
    evaluation = algorithms.build_personal_head_eval(two_layers, head="body")
    with pytest.raises(ValueError, match="Build both with the same state at CLIENTS"):
        launch(personal_head, tmp_path, evaluation=evaluation, eval_data=CLIENTS)
