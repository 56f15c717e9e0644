import dataclasses
import functools
import itertools
import pickle

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.rounds import programs
from tfbackend.beam_pipelines import partition
from tfbackend.data.options import DataOptions
from tfbackend.rounds import cohorts, spill, worker_cache
from tfbackend.rounds.parallelism import Parallelism
from tfbackend.rounds.round import Round

WIDTH = 100_000


def round_of(program, clients, tmp_path, parallelism):
    package = programs.package(program)
    store = partition.prepare_store(clients, tmp_path / "store", package.client_type)
    return Round(
        1,
        worker_cache.PackageRef.of(package, str(tmp_path / "package"), xla=None),
        worker_cache.StoreRef(store, DataOptions()),
        cohorts.Sampling(),
        parallelism,
        str(tmp_path / "scratch"),
    )


@functools.cache
def float_sum():
    return tff.federated_computation(
        lambda values: tff.federated_sum(values), tff.FederatedType(np.float64, tff.CLIENTS)
    )


@functools.cache
def wide_two_stage():
    """Its message, its accumulator and what each client carries are all too big for an element."""

    @tff.tensorflow.computation(programs.NUMBERS.member)
    def widen(values):
        return tf.fill([WIDTH], programs.checked_sum(values))

    @tff.federated_computation(programs.NUMBERS)
    def products(values):
        own = tff.federated_map(widen, values)
        total = tff.federated_broadcast(tff.federated_sum(own))
        multiply = tff.tensorflow.computation(lambda a, b: a * b)
        return tff.federated_sum(tff.federated_map(multiply, (own, total)))

    return products


def test_the_merge_does_not_depend_on_the_order_of_arrival(tmp_path):
    # In float64 this sum depends on the order of its terms.
    clients = {"a": 1e17, "b": 1.0, "c": -1e17, "d": 1.0}
    this_round = round_of(float_sum, clients, tmp_path, Parallelism(tasks=4))
    pending, tasks = this_round.scatter(0, this_round.begin([]))
    partials = [this_round.fold(0, task) for task in tasks]
    totals = {
        float(this_round.finish(this_round.gather(0, pending, order)).output[0])
        for order in itertools.permutations(partials)
    }
    assert totals == {1.0}


def test_no_element_holds_a_model_a_client_or_what_it_carries(tmp_path):
    clients = programs.numbers(6) | {"huge": [1] * 200_000}
    this_round = round_of(wide_two_stage, clients, tmp_path, Parallelism(tasks=3, threads=2))

    def sent(element):
        data = pickle.dumps(element)
        assert len(data) < spill.ELEMENT_BYTES
        return pickle.loads(data)

    server = this_round.begin([])
    for stage in range(2):
        pending, tasks = sent(this_round.scatter(stage, server))
        partials = [sent(this_round.fold(stage, task)) for task in tasks]
        server = this_round.gather(stage, pending, [sent(this_round.merge(stage, partials))])
    total = sum(map(sum, clients.values()))
    np.testing.assert_array_equal(this_round.finish(server).output[0], np.full(WIDTH, total**2))


def test_a_worker_loads_a_package_once_and_shares_its_graphs(tmp_path, monkeypatch):
    package = programs.package(programs.running_total)
    package.save(tmp_path / "package")
    launched = worker_cache.PackageRef.of(package, str(tmp_path / "package"), xla=None)
    on_a_worker = dataclasses.replace(launched, token="unknown to this process")
    assert on_a_worker.package is not package
    monkeypatch.setattr(programs.Package, "load", lambda path: pytest.fail("loaded twice"))
    assert pickle.loads(pickle.dumps(on_a_worker)).runner is launched.runner
