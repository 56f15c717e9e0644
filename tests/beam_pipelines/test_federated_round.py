import collections
import functools
import uuid

import apache_beam as beam
import numpy as np
import pytest
import tensorflow as tf
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that
from apache_beam.transforms import trigger

import tfbackend as tff
from beam_pipelines import FederatedRound
from tests.rounds import programs
from tfbackend import errors
from tfbackend.beam_pipelines import client_pairs, partition, transforms
from tfbackend.rounds import worker_cache

ANY_FAIL = {"max_failed_fraction": 1.0}
KEPT = collections.defaultdict(list)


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
        assert_that(result.output, holds([7 / 3, 14 / 3]))


def run_on(pairs, program=programs.running_total, **options):
    """The round's output and failures."""
    with pipeline() as p:
        result = p | beam.Create(pairs) | FederatedRound(programs.package(program), **options)
        key = uuid.uuid4().hex
        _ = result.output | "Keep output" >> beam.Map(keep, key, "output")
        _ = result.failures | "Keep failures" >> beam.Map(keep, key, "failures")
    [output] = KEPT[key, "output"]
    return output, dict(KEPT[key, "failures"])


def keep(element, *key):
    KEPT[key].append(element)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(client_pairs, "_BATCH_BYTES", 3 * client_pairs._CLIENT_OVERHEAD_BYTES)


@pytest.mark.parametrize(
    ("element", "message"),
    [
        ([1, 2, 3], "pair of its id and its data"),
        ((1.5, [1]), "1.5 is no client id"),
        ((True, [1]), "True is no client id"),
        (("", [1]), "'' is no client id"),
        (("m", ["x"]), "client 'm' cannot be used.*does not fit"),
    ],
)
def test_a_bad_client_is_named(element, message):
    with pytest.raises(errors.InputError, match=message):
        run_on([("a", [1]), element, ("z", [2])])


def test_every_failed_client_is_an_output(small_batches, caplog):
    good = {"a": [1], "c": [2], "e": [4]}
    misfits = {"m1": None, "m2": ["x"], "m3": [2**70], "m4": [[1, 2]], "m5": {"k": 1}, "m6": [0.5]}
    raising = {f"r{n}": [-1] for n in range(7)} | {"late": [13]}
    pairs = [*misfits.items(), *(good | raising).items(), ("m7", 3)]
    output, failures = run_on(pairs, programs.squared_deviations, max_failed_fraction=15 / 18)
    assert output == run_on(good | {"late": [13]}, programs.squared_deviations, **ANY_FAIL)[0]
    assert sorted(failures) == sorted([*misfits, "m7", *raising])
    assert all(("does not fit" in cause) == (name[0] == "m") for name, cause in failures.items())
    assert "'m1', 'm2'" in caplog.text
    with pytest.raises(errors.RunError, match="15 of 18 clients failed"):
        run_on(pairs, programs.squared_deviations, max_failed_fraction=14 / 18)


def test_a_round_in_which_no_data_fits():
    output, failures = run_on([("a", None), ("b", "x")], **ANY_FAIL)
    assert (output, sorted(failures)) == ({"total": 0}, ["a", "b"])
    with pytest.raises(errors.RunError, match=r"1 of 1 client failed.*'a'"):
        run_on([("a", None)], max_failed_fraction=0.5)


def test_the_result_unpacks_into_two_and_beam_knows_all_three():
    p = pipeline()
    result = p | beam.Create([]) | FederatedRound(programs.package(programs.running_total))
    state, output = result
    assert state is result.state and output is result.output
    graph = p.to_runner_api().components.transforms.values()
    [this_round] = [t for t in graph if t.unique_name == "FederatedRound(1)"]
    assert sorted(this_round.outputs) == ["failures", "output", "state"]


@functools.cache
def noisy():
    draw = tff.tensorflow.computation(lambda x: x * tf.random.uniform([]), np.float32)
    return tff.federated_computation(
        lambda values: tff.federated_sum(tff.federated_map(draw, values)),
        tff.FederatedType(np.float32, tff.CLIENTS),
    )


@pytest.mark.slow
def test_an_id_is_the_one_that_a_store_would_make(tmp_path):
    clients = {7: 1.0, np.int64(-8): 10.0, np.uint8(9): 100.0, b"x": 1000.0}
    package = programs.package(noisy)
    store = partition.prepare_store(clients, tmp_path / "store", package.client_type)
    output, failures = run_on([*clients.items(), (np.int32(5), None)], noisy, seed=3, **ANY_FAIL)
    assert list(failures) == ["5"]
    with pipeline() as p:  # A client's random draws follow from its id.
        assert_that((p | FederatedRound(package, store=store, seed=3)).output, holds(output))


@pytest.mark.parametrize("between", [0, 20])
def test_an_id_that_comes_twice_is_refused(small_batches, between):
    others = [(f"c{n}", [1]) for n in range(between)]
    with pytest.raises(errors.InputError, match="id '1' comes 2 times"):
        run_on([(1, [1]), *others, ("1", None)], **ANY_FAIL)


@functools.cache
def weighted():
    row = collections.OrderedDict(x=np.int32, by=collections.OrderedDict(w=np.int32))
    client = tff.to_type(collections.OrderedDict(base=np.int32, rows=tff.SequenceType(row)))

    @tff.tensorflow.computation(client)
    def total(data):
        return data["rows"].reduce(data["base"], lambda t, row: t + row["x"] * row["by"]["w"])

    return tff.federated_computation(
        lambda data: tff.federated_sum(tff.federated_map(total, data)),
        tff.FederatedType(client, tff.CLIENTS),
    )


Event = collections.namedtuple("Event", "by note x")


def test_spare_fields_are_ignored_and_missing_ones_are_not():
    by = {"unit": None, "w": 10}
    clients = {
        "dict": {"rows": [{"note": object, "by": by, "x": 1}], "base": 1, 0: "spare"},
        "records": (2, [Event(by, "n", 2), beam.Row(note="n", x=3, by=by)]),
        "short": {"base": 4, "rows": [{"x": 5, "note": "n"}]},
    }
    output, failures = run_on(clients, weighted, **ANY_FAIL)
    assert output == 1 + 10 + 2 + 20 + 30
    assert list(failures) == ["short"] and "by" in failures["short"]


EARLY = {
    "trigger": trigger.Repeatedly(trigger.AfterCount(1)),
    "accumulation_mode": trigger.AccumulationMode.DISCARDING,
}


@pytest.mark.parametrize(
    ("windows", "options"),
    [(beam.window.FixedWindows(86400), {}), (beam.window.GlobalWindows(), EARLY)],
)
@pytest.mark.slow
def test_windows_are_refused_and_the_advice_works(windows, options):
    package = programs.package(programs.running_total)
    with pipeline() as p:
        pairs = p | beam.Create([("a", [1]), ("b", [2])])
        windowed = pairs | "days" >> beam.WindowInto(windows, **options)
        with pytest.raises(errors.InputError, match="its clients has windows"):
            _ = windowed | "clients" >> FederatedRound(package)
        with pytest.raises(errors.InputError, match="its state has windows"):
            _ = pairs | "state" >> FederatedRound(package, windowed)
        whole = windowed | beam.WindowInto(beam.window.GlobalWindows())
        assert_that((whole | FederatedRound(package)).output, holds([3]))


def test_a_store_that_is_replaced_before_a_worker_opens_it_is_not_read(tmp_path):
    def write(clients):
        member = programs.NUMBERS.member
        return partition.prepare_store(clients, tmp_path / "store", member, replace=True)

    p = pipeline()
    _ = p | FederatedRound(programs.package(programs.running_total), store=write({"a": [1]}))
    write({"a": [100]})
    worker_cache._loaded.clear()
    with pytest.raises(errors.RunError, match="was partitioned again"):
        p.run()


@pytest.mark.slow
def test_the_graph_does_not_follow_a_huge_number_of_shards(store):
    total = sum(map(sum, programs.numbers(40).values()))
    with pipeline() as p:
        result = p | FederatedRound(
            programs.package(programs.running_total), store=store, shards=10**400
        )
        assert_that(result.output, holds([total]))
        assert sum("merge by" in label for label in p.applied_labels) == 3


def test_clients_come_from_exactly_one_place(store):
    package = programs.package(programs.running_total)
    with pytest.raises(errors.InputError, match="either to a PCollection"):
        _ = pipeline() | FederatedRound(package)
    with pytest.raises(errors.InputError, match="either to a PCollection"):
        _ = pipeline() | beam.Create([]) | FederatedRound(package, store=store)
    with pytest.raises(errors.InputError, match="apply to a `store`"):
        FederatedRound(package, clients_per_round=3)


def test_a_pipeline_for_remote_workers_needs_a_shared_folder_and_gets_this_library(s3):
    def apply(*flags):
        options = PipelineOptions(["--job_endpoint=localhost:8099", *flags])  # It is never run.
        p = beam.Pipeline("PortableRunner", options)
        _ = p | beam.Create([]) | FederatedRound(programs.package(programs.running_total))
        return p.options.get_all_options()["extra_packages"]

    with pytest.raises(errors.InputError, match="--temp_location"):
        apply()
    [wheel] = apply(f"--temp_location={s3.new_folder()}")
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
