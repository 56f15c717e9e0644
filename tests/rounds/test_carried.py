"""What clients carry between stages is held a few clients at a time, and is stored once."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.rounds import programs
from tests.rounds.test_round import round_of
from tfbackend.graphs import columns
from tfbackend.rounds.parallelism import Parallelism
from tfbackend.runtime import compiled, fold, kernel, staged_runner

CLIENTS = programs.numbers(7)
SUMS = np.array([sum(values) for values in CLIENTS.values()])


@functools.cache
def three_stages():
    """The middle stage only hands each client's int64 on."""
    add = tff.tensorflow.computation(lambda a, b: tf.add(a, b), np.int64, np.int64)

    @tff.federated_computation(programs.NUMBERS)
    def grow(values):
        own = tff.federated_map(programs.checked_sum, values)
        total = tff.federated_sum(own)
        for _ in range(2):
            total = tff.federated_sum(tff.federated_map(add, (own, tff.federated_broadcast(total))))
        return total

    return grow


EXPECTED = (SUMS + (SUMS + SUMS.sum()).sum()).sum()


@pytest.fixture(autouse=True)
def room_for_two_clients(monkeypatch):
    monkeypatch.setattr(fold, "_CARRIED_BYTES", 16)


def test_a_call_keeps_what_exceeds_its_memory_in_one_file(monkeypatch):
    files, sizes = [], []
    make_file, fold_shard = staged_runner.tempfile.TemporaryFile, kernel.Kernel.fold

    def recorded_fold(self, message, shard, *rest):
        sizes.append(len(shard))
        return fold_shard(self, message, shard, *rest)

    monkeypatch.setattr(staged_runner, "_CARRIED_BYTES", 16)
    monkeypatch.setattr(kernel.Kernel, "fold", recorded_fold)
    monkeypatch.setattr(
        staged_runner.tempfile, "TemporaryFile", lambda: files.append(make_file()) or files[-1]
    )
    assert three_stages()(list(CLIENTS.values())) == EXPECTED
    assert max(sizes) == 2
    assert [file.closed for file in files] == [True]


def test_a_round_cuts_its_slices_and_writes_each_once(tmp_path):
    this_round = round_of(three_stages, CLIENTS, tmp_path, Parallelism(tasks=1))
    server, stored = this_round.begin([]), []
    for stage in range(3):
        pending, tasks = this_round.scatter(stage, server)
        server = this_round.gather(stage, pending, [this_round.fold(stage, t) for t in tasks])
        stored.append([each.carried for each in server.clients])
    assert [len(each.open()[0]) for each in stored[0]] == [1, 2, 2, 2]
    assert stored[1] == stored[0]
    assert this_round.finish(server).output == [EXPECTED]


def test_a_client_that_fails_is_dropped_from_what_a_stage_hands_on():
    @tff.tensorflow.computation(np.int64, np.int64)
    def checked(own, total):
        tf.debugging.assert_none_equal(own, np.int64(3))
        return total

    @tff.federated_computation(tff.FederatedType(np.int64, tff.CLIENTS))
    def program(values):
        own = tff.federated_map(tff.tensorflow.computation(lambda x: x + 1), values)
        total = tff.federated_broadcast(tff.federated_sum(own))
        return tff.federated_sum(tff.federated_map(checked, (own, total))), own

    stage = compiled.CompiledEngine().runner(program.to_building_block()).stages[1]
    own, message = columns.Column(np.array([3, 1, 3, 2])), [np.array(9)]
    shard = columns.Shard("abcd", [columns.Column(own.values - 1)])
    folded = stage.kernel.fold(message, shard, [own], b"", stage.zero(message), True)
    assert folded.carried[0].values.tolist() == [1, 2] and not folded.is_unchanged
