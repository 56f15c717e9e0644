import collections
import functools

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that

import tfbackend as tff
from beam_pipelines import FederatedRound
from tests.bucket import Bucket
from tests.rounds import programs
from tfbackend import errors
from tfbackend.beam_pipelines import partition, transforms


def pipeline(*flags):
    return beam.Pipeline("FnApiRunner", PipelineOptions(list(flags)))


def holds(expected):
    def check(elements):
        [element] = elements
        programs.assert_same(element, expected)

    return check


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    out = tmp_path_factory.mktemp("store")
    return partition.prepare_store(programs.numbers(40), out, programs.NUMBERS.member)


def test_rounds_chain_over_pairs_in_memory():
    process, clients = programs.fed_adam(), programs.examples()
    state = process.initialize()
    for _ in range(2):
        state, metrics = process.next(state, list(clients.values()))

    package = programs.package(programs.fed_adam)
    with pipeline() as p:
        pairs = p | beam.Create(clients.items())
        first = pairs | FederatedRound(package)
        second = pairs | FederatedRound(package, first.state, round_number=2)
        assert_that(second.state, holds(state), label="state")
        assert_that(second.output, holds(metrics), label="output")


def test_a_store_is_merged_in_a_tree_and_counted(store, tmp_path):
    programs.package(programs.running_total).save(tmp_path / "package")
    total = sum(map(sum, programs.numbers(40).values()))
    p = pipeline()
    state = p | beam.Create([5])
    result = p | FederatedRound(tmp_path / "package", state, store=store, shards=40)
    assert_that(result.state, holds(2 * 5 + total))
    assert any("merge by 16" in label for label in p.applied_labels)

    only_ours = beam.metrics.MetricsFilter().with_namespace(transforms.COUNTER_NAMESPACE)
    counts = collections.Counter()
    for counter in p.run().metrics().query(only_ours)["counters"]:
        counts[counter.key.metric.name] += counter.committed
    assert counts.pop("work_milliseconds") > 0
    assert counts == {"clients": 40, "rows": 40 * 41 // 2, "failed_clients": 0}


def test_no_clients_give_the_aggregates_zero():
    with pipeline() as p:
        result = p | beam.Create([]) | FederatedRound(programs.package(programs.running_total))
        assert_that(result.output, holds([0]))


def test_pairs_go_through_two_stages_without_the_clients_that_fail():
    clients = {"a": [1], "b": [-1], "c": [2], "d": [13], "e": [4]}
    with pipeline() as p:
        this_round = FederatedRound(
            programs.package(programs.squared_deviations), max_failed_fraction=0.4
        )
        result = p | beam.Create(clients.items()) | this_round
        assert_that(result.output, holds([5.0, 16.0 + 9.0 + 1.0]))


@pytest.mark.parametrize(
    ("element", "message"),
    [([1, 2], "pair of a string id and its data"), (("a", ["x"]), "from 'a' to 'a' does not fit")],
)
def test_a_bad_client_is_named(element, message):
    with pytest.raises(errors.InputError, match=message), pipeline() as p:
        _ = p | beam.Create([element]) | FederatedRound(programs.package(programs.running_total))


def test_clients_come_from_exactly_one_place(store):
    package = programs.package(programs.running_total)
    with pytest.raises(errors.InputError, match="either to a PCollection"):
        _ = pipeline() | FederatedRound(package)
    with pytest.raises(errors.InputError, match="either to a PCollection"):
        _ = pipeline() | beam.Create([]) | FederatedRound(package, store=store)
    with pytest.raises(errors.InputError, match="apply to a `store`"):
        FederatedRound(package, clients_per_round=3)


def test_a_pipeline_for_remote_workers_needs_a_shared_folder_and_gets_this_library():
    def apply(*flags):
        options = PipelineOptions(["--job_endpoint=localhost:8099", *flags])  # It is never run.
        p = beam.Pipeline("PortableRunner", options)
        _ = p | beam.Create([]) | FederatedRound(programs.package(programs.running_total))
        return p.options.get_all_options()["extra_packages"]

    with pytest.raises(errors.InputError, match="--temp_location"):
        apply()
    [wheel] = apply(f"--temp_location={Bucket.new_folder()}")
    assert wheel.endswith("-py3-none-any.whl")


@functools.cache
def absorbing():
    @tff.tensorflow.computation(np.float32)
    def absorb(x):
        return (x + 1e8) - 1e8

    @tff.federated_computation(tff.FederatedType(np.float32, tff.CLIENTS))
    def total(values):
        at_clients = tff.federated_sum(tff.federated_map(absorb, values))
        return at_clients, tff.federated_map(absorb, tff.federated_sum(values))

    return total


def test_the_bypass_of_grappler_holds_on_beam(unfenced):
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    bypassed = programs.Package.from_process(absorbing(), config)
    with pipeline() as p:
        pairs = p | beam.Create([("a", 1.0)])
        folded = pairs | "on" >> FederatedRound(programs.package(absorbing))
        assert_that(folded.output, holds([1.0, 1.0]), label="folded")
        assert_that((pairs | "off" >> FederatedRound(bypassed)).output, holds([0.0, 0.0]))
