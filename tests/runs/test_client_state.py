"""A run keeps the part of the state that is placed at CLIENTS, by client id."""

import functools
import shutil
from collections import OrderedDict

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf

import mapreduce
import tfbackend as tff
from beam_pipelines import FederatedRound, load_run, run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tests.runs import stateful
from tests.runs.stateful import diary, held_by, simulate
from tests.runs.test_resume import flip_a_bit, killed_at_each_write
from tfbackend import errors, storage
from tfbackend.rounds.client_state import snapshot

CLIENTS = programs.numbers(9)
add = tff.tensorflow.computation(lambda a, b: a + b)


def launch(out, rounds, data=CLIENTS, program=diary, **arguments):
    defaults = {"seed": 1, "clients_per_round": 3, "pipeline_options": INLINE, "xla": False}
    return run_rounds(package(program), data, rounds, out, **(defaults | arguments))


@pytest.mark.parametrize(
    "options",
    [{}, {"pipeline_options": None, "shards": 3, "rounds_per_job": 4}],
    ids=["inline", "embedded"],
)
def test_state_follows_each_client_across_rounds_and_launches(tmp_path, options):
    launch(tmp_path, 5, **options)
    run = launch(tmp_path, 12, **options)
    assert held_by(run) == simulate([CLIENTS] * 12, 3)
    assert held_by(run, 11) == simulate([CLIENTS] * 11, 3)
    assert run.state()["own"]["digest"] == 7
    assert run.client_state(0) == {} and "nobody" not in run.client_state()


def test_a_run_in_a_bucket_keeps_it_too(s3):
    out = s3.new_folder()
    launch(out, 2)
    assert held_by(launch(out, 5)) == simulate([CLIENTS] * 5, 3)


def test_state_larger_than_a_batch_is_cut_with_its_clients(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_BATCH_BYTES", 100)
    run = launch(tmp_path, 4, clients_per_round=8)
    assert held_by(run) == simulate([CLIENTS] * 4, 8)


def test_a_client_that_fails_keeps_its_old_state(tmp_path):
    data = CLIENTS | {"c01": [-1], "c02": [-1]}
    run = launch(tmp_path, 3, data, clients_per_round=None, max_failed_fraction=0.5)
    assert held_by(run) == simulate([data] * 3) and len(run.client_state()) == 7


def test_old_files_go_unless_their_round_is_kept(tmp_path):
    run = launch(tmp_path, 40, keep_every=15)
    assert len(storage.list_names(tmp_path / "clients")) < 25
    for number in (15, 30, 39, 40):
        assert held_by(run, number) == simulate([CLIENTS] * number, 3)
    with pytest.raises(errors.InputError, match=r"after round 20 is no longer in .*--keep_every"):
        run.client_state(20)


@pytest.mark.parametrize(
    ("choice", "kept"), [({"keep_every": 3}, [3, 6]), ({"keep_checkpoints": 4}, [5, 6, 7, 8])]
)
def test_a_resume_with_no_choice_of_checkpoints_deletes_none_that_was_kept(tmp_path, choice, kept):
    launch(tmp_path, 8, **choice)
    launch(tmp_path, 11)
    run = launch(tmp_path, 14)
    for number in kept:
        assert held_by(run, number) == simulate([CLIENTS] * number, 3)
    with pytest.raises(errors.InputError, match="is no longer in"):
        launch(tmp_path, 15, keep_checkpoints=2).client_state(kept[-1])


@pytest.mark.parametrize("is_torn", [False, True], ids=["lost", "torn"])
def test_a_kill_at_each_write_in_turn_changes_nothing_twice(tmp_path, monkeypatch, is_torn):
    few = programs.numbers(4)
    start = functools.partial(launch, rounds=3, data=few)
    copies = killed_at_each_write(start, tmp_path, monkeypatch, is_torn)
    for copy in [copy for copy in copies if (copy / "clients").exists()]:
        assert held_by(start(copy)) == simulate([few] * 3, 3)


@pytest.mark.parametrize("pattern", ["clients/000004*.bin", "clients/000004*.arrow", "rounds/*4*"])
def test_damage_to_the_newest_round_has_it_redone(tmp_path, caplog, pattern):
    launch(tmp_path, 4)
    for path in tmp_path.glob(pattern):
        flip_a_bit(path)
    assert held_by(launch(tmp_path, 6)) == simulate([CLIENTS] * 6, 3)
    assert "Going on from round 3" in caplog.text


def test_older_state_that_is_lost_stops_the_run_and_undoes_nothing(tmp_path):
    launch(tmp_path / "run", 6)
    shutil.move(tmp_path / "run" / "clients", tmp_path / "copy")
    with pytest.raises(errors.DamageError, match=r"state at the clients.* is missing. Restore"):
        launch(tmp_path / "run", 7)
    shutil.move(tmp_path / "copy", tmp_path / "run" / "clients")
    assert held_by(load_run(tmp_path / "run")) == simulate([CLIENTS] * 6, 3)


@functools.cache
def last_seen():
    """Two stages. A client keeps what the server sent it, and reports what it had before."""

    def step(before, values):
        total = tff.federated_sum(tff.federated_map(programs.checked_sum, values))
        total = tff.federated_map(add, (total, tff.federated_sum(before)))
        return tff.federated_broadcast(total), total

    return stateful.process(lambda: tff.federated_value(np.int64(100), tff.CLIENTS), np.int64, step)


def test_a_client_may_keep_a_value_that_the_server_broadcasts(tmp_path):
    run = launch(tmp_path, 2, {"a": [1], "b": [2]}, last_seen, clients_per_round=None)
    assert [run.output(1), run.output(2)] == [203, 409]
    assert run.client_state() == {"a": 409, "b": 409}


def drawn(mix):
    draw = tff.tensorflow.computation(lambda: tf.random.uniform([], 0, 2**40, tf.int64))

    def first():
        shared = tff.federated_broadcast(tff.federated_eval(draw, tff.SERVER))
        own = tff.federated_eval(draw, tff.CLIENTS)
        return tff.federated_zip((shared, tff.federated_map(add, (own, shared)) if mix else own))

    return stateful.process(first, (np.int64, np.int64), lambda state, _: state)


def test_what_initialize_draws_at_the_clients_is_each_ones_own(tmp_path):
    program = functools.cache(functools.partial(drawn, mix=False))
    early = dict(launch(tmp_path / "a", 1, program=program).client_state())
    run = launch(tmp_path / "a", 6, program=program)
    shared, own = zip(*run.client_state().values(), strict=True)
    assert set(shared) == {run.state()[0]} and len(set(own)) == len(own) > 3
    assert early.items() <= dict(run.client_state()).items()
    again = launch(tmp_path / "b", 6, program=program, shards=2)
    assert [value for _, value in again.client_state().values()] == list(own)
    with pytest.raises(ValueError, match="mixes random numbers of the server and of the clients"):
        mapreduce.Package.from_process(drawn(mix=True))


def test_several_parts_at_the_clients_come_as_one_struct(tmp_path):
    own = tff.FederatedType(np.int32, tff.CLIENTS)
    state_type = OrderedDict(a=own, inner=(tff.FederatedType(np.int32, tff.SERVER), own))

    @tff.federated_computation
    def initialize():
        inner = tff.federated_value(2, tff.SERVER), tff.federated_value(3, tff.CLIENTS)
        return OrderedDict(a=tff.federated_value(1, tff.CLIENTS), inner=inner)

    @tff.federated_computation(state_type, own)
    def next_fn(state, value):
        inner = tff.federated_sum(state.a), tff.federated_map(add, (state.inner[1], value))
        return OrderedDict(a=state.inner[1], inner=inner)

    process = tff.templates.IterativeProcess(initialize, next_fn)
    run = run_rounds(process, {4: 10, 5: 20}, 2, tmp_path, pipeline_options=INLINE)
    assert run.state() == {"a": 1, "inner": (6, 3)}
    assert run.client_state()[4] == {"a": 13, "inner": 23}
    assert mapreduce.verify(process, {4: 10, 5: 20})


def test_verify_compares_the_clients_state_too():
    found = mapreduce.verify(diary(), CLIENTS, clients_per_round=5, rounds=3)
    assert found and "state.own.sums" in found.leaves


def test_an_exported_round_takes_and_returns_a_clients_state(tmp_path):
    mapreduce.export_saved_model(package(last_seen), tmp_path)
    signatures = tf.saved_model.load(tmp_path).signatures
    assert signatures["initialize"]()["state"] == 100
    assert "client_state" in signatures["work"].structured_input_signature[1]
    assert list(signatures["work_2"].structured_outputs) == ["client_state"]


def test_what_cannot_keep_it_says_so():
    with pytest.raises(errors.InputError, match="run_rounds"), beam.Pipeline("FnApiRunner") as p:
        p | beam.Create(CLIENTS.items()) | FederatedRound(package(diary))
    with pytest.raises(TypeError, match="run_rounds"):
        tff.simulation.run_training_process(diary(), lambda _: [[1]], 1)


def test_a_state_declared_equal_at_all_clients_gets_the_fix():
    first = tff.federated_computation(lambda: tff.federated_value(0, tff.CLIENTS))
    types = first.type_signature.result, tff.FederatedType(np.int32, tff.CLIENTS)
    changing = tff.federated_computation(lambda a, b: tff.federated_map(add, (a, b)), *types)
    with pytest.raises(TypeError, match=r"Declare that part .* tff.FederatedType"):
        tff.templates.IterativeProcess(first, changing)
    same = tff.templates.IterativeProcess(first, tff.federated_computation(lambda a, _: a, *types))
    with pytest.raises(TypeError, match="the same at every client"):
        mapreduce.Package.from_process(same)


def test_state_goes_by_id_through_new_data(tmp_path):
    # "a" moves every other client's place in the store, and "c00" is away for a while.
    second = {"a": [5]} | {client: [2] for client in [*CLIENTS][1:]}
    launch(tmp_path, 4)
    launch(tmp_path, 8, second, new_data=True)
    run = launch(tmp_path, 12, new_data=True)
    assert held_by(run) == simulate([CLIENTS] * 4 + [second] * 4 + [CLIENTS] * 4, 3)


def test_a_warm_start_copies_it_and_needs_its_parent_no_more(tmp_path):
    launch(tmp_path / "parent", 3, clients_per_round=None)
    options = {"initial_state": tmp_path / "parent", "clients_per_round": None}
    launch(tmp_path / "child", 1, **options)
    shutil.rmtree(tmp_path / "parent")
    assert held_by(launch(tmp_path / "child", 4, **options)) == simulate([CLIENTS] * 7)
    assert held_by(load_run(tmp_path / "child"), 0) == simulate([CLIENTS] * 3)


def test_a_run_is_not_its_own_parent(tmp_path):
    launch(tmp_path / "parent", 2)
    launch(tmp_path / "child", 0, initial_state=tmp_path / "parent")
    with pytest.raises(errors.InputError, match="--initial_state and --out both name"):
        launch(tmp_path / "child", 1, initial_state=tmp_path / "child")
    assert held_by(load_run(tmp_path / "child")) == simulate([CLIENTS] * 2, 3)
