"""Runs that hold clients out, and that keep their best rounds."""

import functools
import shutil
from collections import OrderedDict

import numpy as np
import pytest
import tensorflow as tf

import mapreduce
import tfbackend as tff
from beam_pipelines import load_run, run_rounds
from tests.learning import small_models
from tests.privacy.programs import by_hand
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tfbackend import errors
from tfbackend.rounds import holdout
from tfbackend.tools import main

# By round, from 0.
LOSS = [9, 8, 7, 2, 6, 5, 4, 3, 1, 7, 7, 7, 7]
ACCURACY = [0, 1, 9, 2, 3, 4, 5, 6, 7, 8, 8, 8, 8]
STATE = (programs.TOTAL, tff.FederatedType(np.int64, tff.CLIENTS))
CLIENTS = {f"c{n:02d}": [2**n] for n in range(20)}  # A sum says who took part.
HELD_OUT = [client for client in CLIENTS if holdout.is_held_out([client], 0.3)[0]]


def total(clients):
    return sum(CLIENTS[client][0] for client in clients)


@tff.federated_computation
def zeros():
    return tuple(tff.federated_value(np.int64(0), at) for at in (tff.SERVER, tff.CLIENTS))


@functools.cache
def visits():
    """The server and each client count their rounds."""
    increment = tff.tensorflow.computation(lambda count: count + 1, np.int64)

    @tff.federated_computation(STATE, programs.NUMBERS)
    def next_fn(state, values):
        counts = tuple(tff.federated_map(increment, count) for count in state)
        return counts, tff.federated_sum(tff.federated_map(programs.checked_sum, values))

    return tff.templates.IterativeProcess(zeros, next_fn)


@functools.cache
def scripted():
    """Evaluates `visits` with the figures above."""

    @tff.tensorflow.computation(np.int64, np.int64)
    def figures(number, clients):
        loss, accuracy = tf.gather(LOSS, number), tf.gather(ACCURACY, number)
        return OrderedDict(loss=loss, accuracy=accuracy, num_examples=clients)

    @tff.federated_computation(STATE, programs.NUMBERS)
    def next_fn(state, values):
        clients = tff.federated_sum(tff.federated_map(programs.checked_sum, values))
        return state, tff.federated_map(figures, (state[0], clients))

    return tff.templates.IterativeProcess(zeros, next_fn)


def launch(out, rounds, data=CLIENTS, **options):
    defaults = {"holdout": 0.3, "evaluation": package(scripted), "pipeline_options": INLINE}
    return run_rounds(package(visits), data, rounds, out, **defaults | options)


def damage(out, number):
    next((out / "checkpoints").glob(f"{number:06d}-*")).write_bytes(b"")


@pytest.mark.parametrize(
    "runner", [INLINE, pytest.param(["--direct_num_workers=2"], marks=pytest.mark.slow)]
)
def test_held_out_clients_never_train_and_are_all_evaluated(tmp_path, runner):
    run = launch(tmp_path, 3, eval_every=2, shards=3, pipeline_options=runner)
    assert run.held_out_clients() == list(filter(run.holds_out, CLIENTS)) == HELD_OUT
    assert run.client_state() == {client: 3 for client in CLIENTS if client not in HELD_OUT}
    evaluated = {r["round"]: r["eval"]["num_examples"] for r in run.records if "eval" in r}
    assert evaluated == {2: total(HELD_OUT), 3: total(HELD_OUT)}


def test_a_seeded_run_is_that_over_the_training_clients_alone(tmp_path):
    training = {client: rows for client, rows in CLIENTS.items() if client not in HELD_OUT}
    options = {"clients_per_round": 4, "seed": 1, "evaluation": None}
    launch(tmp_path / "held", 4, **options)
    launch(tmp_path / "split", 4, training, holdout=None, **options)
    assert programs.log(tmp_path / "held") == programs.log(tmp_path / "split")


def test_the_same_clients_are_held_out_of_a_table_of_new_data_and_of_a_moved_run(tmp_path):
    launch(tmp_path / "run", 1, dict(list(CLIENTS.items())[:10]))
    table = tmp_path / "all.csv"
    table.write_text("user,n\n" + "".join(f"{c},{n}\n" for c, (n,) in reversed(CLIENTS.items())))
    launch(tmp_path / "run", 2, table, client_column="user", new_data=True)
    run = load_run(shutil.move(tmp_path / "run", tmp_path / "moved"))
    assert run.held_out_clients() == HELD_OUT and not set(run.client_state()) & set(HELD_OUT)
    assert run.settings.data_of(2).held_out == len(HELD_OUT)
    shutil.rmtree(tmp_path / "moved" / "data-2")
    with pytest.raises(errors.InputError, match="no longer holds the data"):
        run.held_out_clients()


def test_a_resume_is_refused_with_another_share_or_with_no_one_to_hold_out(tmp_path):
    launch(tmp_path, 1)
    for share, flag in ((0.4, "--holdout 0.4"), (None, "no --holdout")):
        with pytest.raises(errors.InputError, match=f"--holdout 0.3, and this launch has {flag}"):
            launch(tmp_path, 2, holdout=share, evaluation=None)
    with pytest.raises(errors.InputError, match="holds out all of the"):
        launch(tmp_path, 2, {client: [1] for client in HELD_OUT}, new_data=True)
    assert launch(tmp_path, 2).rounds == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"holdout": share}, "above 0 and below 1") for share in (0, 1, 20, "0.2", np.nan)),
        ({"holdout": 1e-6}, "holds out none of the 20 clients"),
        ({"clients_per_round": 20}, f"has {20 - len(HELD_OUT)} clients beside those that are held"),
        ({"evaluation": None, "eval_every": 2}, "holds no evaluation"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, options, message):
    with pytest.raises(errors.InputError, match=message):
        launch(tmp_path / "run", 1, **options)
    assert not list(tmp_path.iterdir())


def test_held_out_clients_that_nothing_evaluates_are_mentioned(tmp_path, caplog):
    assert "eval" not in launch(tmp_path, 1, evaluation=None).records[0]
    assert "nothing evaluates them" in caplog.text
    last = launch(tmp_path, 2, eval_data={"other": [5]}).records[-1]
    assert last["eval"]["num_examples"] == 5 and last["output"] == total({*CLIENTS} - {*HELD_OUT})
    assert "The evaluation is over --eval_data" in caplog.text


def test_a_start_from_a_model_that_trained_on_held_out_clients_gets_a_warning(tmp_path, caplog):
    def warns(name, parent, share=0.3):
        caplog.clear()
        launch(tmp_path / name, 1, initial_state=tmp_path / parent, holdout=share)
        return "may have trained on its held-out clients" in caplog.text

    launch(tmp_path / "everyone", 1, holdout=None, evaluation=None)
    launch(tmp_path / "strangers", 1, {"other": [1]}, holdout=None, evaluation=None)
    assert warns("child", "everyone") and warns("grandchild", "child")
    assert not warns("fair", "strangers") and not warns("smaller", "fair", 0.2)
    assert warns("larger", "fair", 0.6)


def test_pruning_spares_the_best_round_by_each_metric_across_resumes(tmp_path):
    assert launch(tmp_path, 6, keep_checkpoints=1).checkpointed_rounds == [0, 2, 3, 6]
    assert launch(tmp_path, 7, keep_checkpoints=1).state("best") == (3, 0)
    run = launch(tmp_path, 12, keep_checkpoints=1)
    assert run.checkpointed_rounds == [0, 2, 8, 12]
    for choice, number in (("best", 8), ("best:accuracy", 2)):
        assert run.round_number(choice) == run.state(choice)[0] == number
        assert set(run.client_state(choice).values()) == {number}
    with pytest.raises(errors.InputError, match="no longer in"):
        run.client_state(3)


def test_the_best_round_keeps_its_state_at_the_clients_by_default(tmp_path):
    assert set(launch(tmp_path, 7).client_state("best").values()) == {3}


def test_the_earlier_best_is_still_there_when_its_successor_is_undone(tmp_path):
    assert launch(tmp_path, 8, keep_checkpoints=2).best_round() == 8
    damage(tmp_path, 8)
    run = launch(tmp_path, 7, keep_checkpoints=2)
    assert run.state("best")[0] == 3 and set(run.client_state("best").values()) == {3}


def test_rounds_on_other_held_out_data_are_not_compared_and_are_not_kept_for_ever(tmp_path):
    def day(rounds, value):
        data = {client: [value] for client in CLIENTS}
        return launch(tmp_path, rounds, data, new_data=True, keep_checkpoints=1)

    day(4, 1)
    run = day(7, 2)
    assert run.best_round() == 7 and run.checkpointed_rounds == [0, 2, 3, 7]
    assert day(12, 3).checkpointed_rounds == [0, 7, 8, 9, 12]


def test_rounds_stay_comparable_while_only_the_training_data_changes(tmp_path):
    options = {"holdout": None, "eval_data": {"other": [1]}, "new_data": True}
    launch(tmp_path, 4, **options)
    assert launch(tmp_path, 5, {"new": [1]}, **options).best_round() == 3
    assert launch(tmp_path, 6, **options | {"eval_data": {"other": [2]}}).best_round() == 6


def test_privacy_is_accounted_over_the_training_clients(tmp_path):
    clients = {f"c{n}": small_models.client(n, 1) for n in range(250)}
    private = package(programs.private_fed_avg)
    run = run_rounds(
        private, clients, 1, tmp_path, holdout=0.2, clients_per_round=100, pipeline_options=INLINE
    )
    privacy, chance = run.records[0]["privacy"], 100 / (250 - len(run.held_out_clients()))
    assert privacy["sampling_probability"] == chance
    assert privacy["epsilon"] == by_hand((1.0, chance, 1))
    assert "the evaluation's metrics, and so the best round" in privacy["not_private"]


@functools.cache
def overshooting():
    """Momentum carries the model past its best."""
    server = small_models.optimizers.build_sgdm(1.0, momentum=0.9)
    return small_models.fed_avg(small_models.linear_keras, server=server)


def test_a_learning_process_evaluates_itself_and_exports_its_best_round(tmp_path, capsys):
    x = np.random.default_rng(0).normal(size=(60, 2)).round(3)
    y, users = x @ [2, -1], np.repeat(list(CLIENTS), 3)
    rows = "".join(f"{user},{a},{b},{c}\n" for user, (a, b), c in zip(users, x, y, strict=True))
    (tmp_path / "table.csv").write_text("user,a,b,y\n" + rows)
    package(overshooting).save(tmp_path / "package")
    command = (
        f"run {tmp_path}/package --data {tmp_path}/table.csv --client_column user --columns a+b,y "
        f"--batch_size 3 --holdout 0.3 --rounds 6 --runner inline --out {tmp_path}/run"
    )
    assert main.main(command.split()) == 0
    printed, run = capsys.readouterr(), load_run(tmp_path / "run")

    held = np.isin(users, HELD_OUT)
    models = [run.package.get_model_weights(run.state(n))["trainable"] for n in range(1, 7)]
    outputs = [(x @ kernel + bias).ravel() for kernel, bias in models]
    expected = [np.mean((each - y)[held] ** 2) for each in outputs]
    logged = [record["eval"]["client_work"]["eval"] for record in run.records]
    np.testing.assert_allclose([e["current_round_metrics"]["loss"] for e in logged], expected, 1e-4)
    number = np.argmin(expected) + 1
    assert 1 < number < 6 and "(eval " in printed.err and "eval loss" in printed.out
    assert f"{number}, with the lowest held-out loss of 6" in printed.out

    assert main.main(f"describe {tmp_path}/run".split()) == 0
    counts = f"{len(HELD_OUT)} held out, {20 - len(HELD_OUT)} in training"
    assert counts in capsys.readouterr().out
    assert main.main(f"export {tmp_path}/run --round best --out {tmp_path}/model".split()) == 0
    assert f"Round {number} is the best: it has the lowest held-out loss" in capsys.readouterr().err
    serve = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"]
    (found,) = serve(tf.constant(x, tf.float32)).values()
    np.testing.assert_allclose(found[:, 0], outputs[number - 1], atol=1e-5)


def test_a_learning_process_evaluates_itself_on_eval_data(tmp_path):
    ((x, y),) = batches = small_models.client(9, 2)
    options = {"eval_data": {"other": batches}, "pipeline_options": INLINE}
    run = run_rounds(package(overshooting), programs.examples(), 1, tmp_path, **options)
    kernel, bias = run.package.get_model_weights(run.state())["trainable"]
    assert run.best().value == pytest.approx(np.mean((x @ kernel + bias - y) ** 2), rel=1e-5)


def test_a_kill_just_before_an_evaluated_round_is_committed_is_not_called_damage(tmp_path, caplog):
    arguments = package(overshooting), programs.examples(), 2, tmp_path
    run_rounds(*arguments, holdout=0.3, pipeline_options=INLINE)
    (tmp_path / "rounds" / "000002.json").unlink()
    assert run_rounds(*arguments, holdout=0.3, pipeline_options=INLINE).rounds == 2
    assert "damaged" not in caplog.text


def test_a_round_is_named_in_one_way_only(tmp_path):
    run = launch(tmp_path / "run", 3)
    assert [run.round_number(), run.round_number(0), run.round_number("best", "accuracy")] == [
        3,
        0,
        2,
    ]
    export = functools.partial(mapreduce.export_saved_model, path=tmp_path / "model")
    for call, message in (
        (lambda: run.round_number(1, "accuracy"), "Give one of them"),
        (lambda: run.state("bets"), "A round is a number, best, or best:METRIC"),
        (lambda: export(run, state=run.state(), round=1), "Give one of them"),
        (lambda: export(run.package, round="best"), "is for a run"),
    ):
        with pytest.raises(errors.InputError, match=message):
            call()
