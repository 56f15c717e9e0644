"""What a run computes and logs, on the inline and embedded runners."""

import copy
import functools
import json
import sys
import threading

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import DataOptions, load_run, partition, run_rounds
from tests.learning import small_models
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tfbackend import errors
from tfbackend.executors import contexts

THREE_WORKERS = ["--direct_num_workers=3", "--direct_running_mode=multi_threading"]
on_each_runner = pytest.mark.parametrize("options", [INLINE, None], ids=["inline", "embedded"])


@on_each_runner
def test_the_log_and_the_states_follow_a_hand_calculation(tmp_path, options):
    seen = []
    run = run_rounds(
        package(programs.running_total),
        {"a": [1, 2], "b": [], "c": [4]},
        3,
        tmp_path / "run",
        pipeline_options=options,
        rounds_per_job=2,
        on_round=seen.append,
    )
    lines = [{"round": number, "clients": 3, "output": {"total": 7}} for number in (1, 2, 3)]
    assert programs.log(run.path) == lines
    assert seen == run.records == load_run(run.path).records
    assert [run.state(number) for number in (0, 1, 2, 3, None)] == [0, 7, 21, 49, 49]
    assert run.output(2)["total"].dtype == np.int64
    assert sorted(path.name for path in (tmp_path / "run").iterdir()) == [
        *["checkpoints", "data", "description.json", "launches", "metrics.jsonl", "outputs"],
        *["package", "rounds", "run.json"],
    ]


@pytest.mark.parametrize("bypass", [False, True], ids=["grappler", "bypass"])
def test_three_rounds_agree_from_the_reference_executor_the_form_and_beam(tmp_path, bypass):
    process, clients = programs.fed_adam(), programs.examples()
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = bypass

    with tff.framework.get_context_stack().install(contexts.create_reference_execution_context()):
        expected = process.initialize()
        for _ in range(3):
            expected = process.next(expected, list(clients.values())).state

    form = tff.backends.mapreduce.get_map_reduce_form_for_computation(process.next, config)
    from_form = tff.backends.mapreduce.get_computation_for_map_reduce_form(form)
    state = process.initialize()
    for _ in range(3):
        state, _ = from_form(state, list(clients.values()))
    programs.assert_same(state, expected)

    packaged = programs.Package.from_process(process, config)
    for name, options in {"one": None, "three": THREE_WORKERS}.items():
        run = run_rounds(packaged, clients, 3, tmp_path / name, pipeline_options=options)
        programs.assert_same(run.state(), expected)


def test_a_seed_fixes_cohorts_and_draws_whatever_the_workers(tmp_path):
    def draws(name, seed, options, **arguments):
        program, clients = package(programs.random_draws), programs.numbers(9)
        arguments |= {"seed": seed, "clients_per_round": 4, "pipeline_options": options}
        run = run_rounds(program, clients, 2, tmp_path / name, **arguments)
        return [record["output"] for record in run.records]

    first = draws("inline", 1, INLINE)
    assert draws("beam", 1, None, shards=3) == first
    others = draws("other", 2, INLINE) + draws("u1", None, INLINE) + draws("u2", None, INLINE)
    assert len({*first, *others}) == 8


def test_a_retried_bundle_counts_each_client_once_and_commits_one_result(tmp_path):
    retrying = ["--direct_runner_bundle_repeat=1"]
    clients = programs.numbers()
    total = sum(map(sum, clients.values()))
    exact = run_rounds(
        package(programs.running_total), clients, 2, tmp_path / "a", pipeline_options=retrying
    )
    assert [(r["clients"], r["output"]["total"]) for r in exact.records] == [(6, total)] * 2

    noisy = run_rounds(
        package(programs.noisy_total), clients, 3, tmp_path / "b", pipeline_options=retrying
    )
    assert noisy.state() == sum(record["output"] for record in noisy.records)


@on_each_runner
def test_a_round_of_two_stages(tmp_path, options):
    program, clients = package(programs.squared_deviations), {"a": [1], "b": [2], "c": [3]}
    run = run_rounds(program, clients, 1, tmp_path / "run", pipeline_options=options)
    assert run.records[0]["output"] == {"mean": 2.0, "squares": 2.0}
    assert run.state() is None


@on_each_runner
def test_secure_sums_are_exact_or_fail(tmp_path, options):
    def run(name, **values):
        clients = programs.secure_clients(**values)
        program = package(programs.secure_sums)
        return run_rounds(program, clients, 1, tmp_path / name, pipeline_options=options, shards=3)

    assert run("fits").records[0]["output"] == {"bounded": 765, "modular": 2, "wide": 6}
    for bad in (256, -1):
        with pytest.raises(errors.RunError, match=r"Round 1 failed\. The work of client 'b'"):
            run(f"bad{bad}", bounded=(0, bad, 0))
    with pytest.raises(errors.RunError, match="Round 1 failed"):
        run("overflows", wide=(2**30, 2**30, 2**30))


@on_each_runner
def test_a_failing_client_fails_the_round_with_its_id_and_the_cause(tmp_path, options):
    clients = programs.numbers() | {"bad\napple": [1, -5]}
    with pytest.raises(errors.RunError) as caught:
        run_rounds(package(programs.running_total), clients, 2, tmp_path, pipeline_options=options)
    message = str(caught.value)
    assert message.startswith("Round 1 failed. The work of client 'bad\\napple' failed:")
    assert "a negative number" in message
    assert "--max_failed_fraction" in message
    assert "Traceback" not in message
    assert "while running" not in message
    assert load_run(tmp_path).rounds == 0


@on_each_runner
def test_failures_within_the_fraction_are_left_out_of_every_stage(tmp_path, options):
    clients = {"a": [1], "b": [-1], "c": [2], "d": [13], "e": [6]}

    def run(fraction):
        program = package(programs.squared_deviations)
        arguments = {"max_failed_fraction": fraction, "pipeline_options": options}
        return run_rounds(program, clients, 1, tmp_path, **arguments)

    with pytest.raises(errors.RunError, match=r"2 of 5 clients failed, which is over .*=0.3\. "):
        run(0.3)
    [record] = run(0.4).records
    assert record["output"] == {"mean": 3.0, "squares": 4.0 + 1.0 + 9.0}
    assert (record["clients"], record["failed_clients"]) == (5, 2)
    assert [failure["client"] for failure in record["failures"]] == ["b", "d"]
    assert "unlucky" in record["failures"][1]["cause"]


@on_each_runner
def test_a_bad_cell_found_by_a_worker_is_bad_input(tmp_path, options):
    (tmp_path / "table.csv").write_text("user,n\na,1\nb,many\n")
    store = partition(tmp_path / "table.csv", tmp_path / "store", DataOptions(client_column="user"))
    with pytest.raises(errors.InputError, match=r"table\.csv.*line 3") as caught:
        program = package(programs.running_total)
        run_rounds(program, store, 1, tmp_path / "run", pipeline_options=options)
    assert "while running" not in str(caught.value)


@on_each_runner
def test_evaluation_sees_the_model_after_its_round(tmp_path, options):
    held_out = {"x": small_models.client(10, 4), "y": small_models.client(11, 2)}
    run = run_rounds(
        package(programs.fed_adam),
        programs.examples(),
        5,
        tmp_path,
        evaluation=package(programs.fed_eval),
        eval_data=held_out,
        eval_every=2,
        pipeline_options=options,
    )
    assert ["eval" in record for record in run.records] == [False, True, False, True, True]
    x, y = map(np.concatenate, zip(*held_out["x"], *held_out["y"], strict=True))
    for number in (2, 4, 5):
        kernel, bias = programs.tensors(run.state(number))[:2]
        metrics = run.records[number - 1]["eval"]["client_work"]["eval"]["current_round_metrics"]
        assert metrics["num_examples"] == 6
        assert metrics["loss"] == pytest.approx(np.mean((x @ kernel + bias - y) ** 2), rel=1e-4)


def test_a_script_with_a_live_model_and_a_lock_in_its_globals_launches(tmp_path, monkeypatch):
    lock, script = threading.Lock(), sys.modules["__main__"]
    monkeypatch.setattr(script, "model", small_models.linear_network(), raising=False)
    monkeypatch.setattr(script, "lock", lock, raising=False)
    process = copy.copy(programs.running_total())
    process.unpicklable = lock
    run = run_rounds(
        process,
        lambda: lock.locked() or programs.numbers(3),
        1,
        tmp_path,
        pipeline_options=[*THREE_WORKERS, "--save_main_session"],
        on_round=lambda record: lock.locked(),
    )
    assert run.state() == 10


@functools.cache
def long_vector():
    @tff.federated_computation(programs.NUMBERS)
    def sums(values):
        widen = tff.tensorflow.computation(lambda total: total * tf.range(10_001, dtype=tf.int64))
        total = tff.federated_sum(tff.federated_map(programs.checked_sum, values))
        return tff.federated_map(widen, total)

    return sums


def test_a_large_output_is_a_file_in_the_run(tmp_path):
    run = run_rounds(long_vector(), {"a": [3]}, 1, tmp_path, pipeline_options=INLINE)
    stored = np.load(tmp_path / run.records[0]["output"]["file"])
    assert stored.tolist() == run.output().tolist() == list(range(0, 30_001, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"clients_per_round": 7}, "is 7, but the data has 6 clients"),
        ({"clients_per_round": 0}, "clients_per_round must be a whole number of 1 or more"),
        ({"max_failed_fraction": 2}, "from 0 to 1"),
        ({"delta": 0.0}, "--delta must lie between 0 and 1"),
        ({"eval_data": {"a": [1]}}, "holds no evaluation"),
        ({"xla": "off"}, "xla is True, False or None"),
        ({"settings": ["rate=1"]}, "settings maps names to values"),
        ({"initial_state": "nowhere"}, "holds no run"),
        ({"pipeline_options": ["--runner=Flonk"]}, "no runner 'Flonk'"),
        ({"data": {"a": ["text"]}}, "'a'"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, arguments, message):
    defaults = {"data": programs.numbers(), "pipeline_options": INLINE}
    with pytest.raises(errors.InputError, match=message):
        program = package(programs.running_total)
        run_rounds(program, rounds=1, out=tmp_path / "run", **(defaults | arguments))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("keyword", "advice"),
    [
        ("runner", "pipeline_options="),
        ("direct_num_workers", "pipeline_options="),
        ("eval", "the keyword `evaluation`"),
        ("set", "the keyword `settings`"),
        ("client_per_round", "Did you mean clients_per_round"),
    ],
)
def test_an_unknown_keyword_gets_advice(tmp_path, keyword, advice):
    with pytest.raises(TypeError, match=rf"run_rounds\(\) .* '{keyword}'.* {advice}"):
        run_rounds(package(programs.running_total), {"a": [1]}, 1, tmp_path, **{keyword: 1})


def test_an_evaluation_of_another_model_is_refused(tmp_path):
    arguments = {"evaluation": package(programs.fed_eval), "eval_data": programs.examples()}
    with pytest.raises(errors.InputError, match="cannot be evaluated: it is int64"):
        run_rounds(package(programs.running_total), programs.numbers(), 1, tmp_path, **arguments)


@pytest.mark.parametrize("name", ["data/notes.txt", "run.json", "scratch/mine.txt"])
def test_a_folder_of_the_users_is_left_alone(tmp_path, name):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"mine": 1}))
    with pytest.raises(errors.InputError, match=r"no part of a tfbackend run|not tfbackend's"):
        run_rounds(package(programs.running_total), programs.numbers(), 1, tmp_path)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
