"""What the plan shows: which programs have an epsilon, and the path in those that have none."""

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from mapreduce import Package
from tests.privacy.programs import DP, FLOAT, SPEC, add, local, process
from tfbackend.compiler import normalise
from tfbackend.mapreduce import stored_privacy
from tfbackend.mapreduce.signature import RoundSignature
from tfbackend.privacy import analysis
from tfbackend.protos import package_pb2

A = tff.aggregators
MEAN = DP.gaussian_fixed(2.0, 10, 1.0).create(FLOAT)
TREE = DP.tree_aggregation(2.0, 10, 1.0, SPEC).create(FLOAT)
send = tff.federated_broadcast


def privacy_of(program):
    next_fn = program.next
    signature = RoundSignature.of_process(next_fn.type_signature)
    round_plan = normalise.normalise(next_fn.to_building_block())
    return analysis.analyse(round_plan, signature.state, signature.output)


def updating(update):
    """One function at the server takes the model, the private mean and a plain sum."""

    def step(state, values):
        out = MEAN.next(state.aggregator, values)
        model, output = tff.federated_map(
            local(update), (state.model, out.result, tff.federated_sum(values))
        )
        return model, out.state, output

    return process(MEAN, step)


def through_a_variable(model, mean, total):
    variable = tf.Variable(0.0)
    variable.assign(total)
    return model + mean + variable, total


def through_an_iterator(model, mean, total):
    return model + mean + next(iter(tf.data.Dataset.from_tensors(total))), total


def through_a_table(model, mean, total):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    table.insert(tf.constant(0, tf.int64), total)
    return model + mean + table.lookup(tf.constant(0, tf.int64)), total


@pytest.mark.parametrize(
    "update",
    [
        lambda model, mean, total: (model + mean + 1e-9 * total, total),
        lambda model, mean, total: (tf.cond(total > 0, lambda: mean, lambda: model), total),
        lambda model, mean, total: (
            tf.reduce_sum(tf.fill([tf.cast(total, tf.int32)], mean)),
            total,
        ),
        through_a_variable,
        through_an_iterator,
        through_a_table,
    ],
)
def test_a_plain_sum_that_reaches_the_state_is_named(update):
    (leak,) = privacy_of(updating(update)).leaks
    assert leak.startswith("the state (model) depends on federated_sum at test_analysis.py:")


def test_one_that_only_passes_the_state_is_listed_and_no_leak():
    found = privacy_of(updating(lambda model, mean, total: (model + mean, {"total": 2 * total})))
    assert (found.noise_multiplier, found.leaks) == (2, ())
    assert found.not_private == ("the metric total",)


def centred_on(centre):
    def step(state, values):
        out = MEAN.next(state.aggregator, tff.federated_map(add, (values, send(centre(values)))))
        return out.result, out.state, ()

    return process(MEAN, step)


@pytest.mark.parametrize(
    ("centre", "name"),
    [
        (tff.federated_mean, "federated_mean"),
        (tff.federated_max, "federated_max"),
        (lambda _: tff.federated_sum(tff.federated_value(1.0, tff.CLIENTS)), "federated_sum"),
        (
            lambda x: tff.federated_aggregate(x, 0.0, add, add, local(lambda y: y)),
            "federated_aggregate",
        ),
    ],
)
def test_an_aggregate_that_reaches_the_clients_input_is_named(centre, name):
    (leak,) = privacy_of(centred_on(centre)).leaks
    assert leak.startswith("what each client gives to the private mean at test_analysis.py:")
    assert f"depends on {name} at" in leak


def test_a_private_aggregate_may_reach_it_and_both_are_counted():
    found = privacy_of(centred_on(lambda x: MEAN.next(MEAN.initialize(), x).result))
    assert (found.noise_multipliers, found.leaks) == ((2, 2), ())
    assert found.noise_multiplier == pytest.approx(2**0.5)


def test_serialization_keeps_the_marks():
    original = process(MEAN)
    copies = (
        tff.framework.deserialize_computation(tff.framework.serialize_computation(part))
        for part in (original.initialize, original.next)
    )
    assert privacy_of(tff.templates.IterativeProcess(*copies)) == privacy_of(original)
    assert privacy_of(process(A.SumFactory().create(FLOAT))) is None


def test_wrappers_keep_the_claim_and_list_their_counts():
    factory = A.zeroing_factory(9.0, A.clipping_factory(1.0, DP.gaussian_fixed(0.7, 50, 1.0)))
    factory = A.add_measurements(
        A.concat_factory(factory),
        client_measurement_fn=lambda value: {"mass": tff.federated_sum(value)},
        server_measurement_fn=lambda result: {"after_noise": result},
    )
    found = privacy_of(process(factory.create(FLOAT)))
    assert (found.noise_multipliers, found.cohort_sizes, found.leaks) == ((0.7,), [50], ())
    names = ("zeroing.clipped_count", "zeroed_count", "mass")
    assert found.not_private == tuple(f"the metric {name}" for name in names)


@pytest.mark.parametrize(
    "factory",
    [
        DP.gaussian_adaptive(0.5, 100),
        DP.tree_adaptive(0.5, 100, SPEC),
        tff.learning.dp_aggregator(0.5, 100),
        tff.learning.dp_aggregator(0.5, 100, zeroing=False),
    ],
)
def test_an_adaptive_aggregator_is_private_as_a_whole(factory):
    found = privacy_of(process(factory.create(FLOAT)))
    assert (found.noise_multiplier, found.leaks) == (0.5, ())
    assert [each for each in found.not_private if "tree's own" not in each] == []


QUANTILE = A.PrivateQuantileEstimationProcess.no_noise(1.0, 0.5, 0.2)
FIXED = DP.gaussian_fixed(1.0, 10, 1.0)


@pytest.mark.parametrize(
    ("factory", "leak"),
    [
        (A.clipping_factory(QUANTILE, FIXED), r"aggregator.clipping_norm[0].current_estimate"),
        (A.UnweightedMeanFactory(FIXED), "the state (model) depends on federated_sum"),
        (DP.tree_aggregation(1.0, 10, 1.0, SPEC, noise_seed=1), "has a noise_seed"),
        (
            DP.tree_aggregation(1.0, 10, 1.0, SPEC, None, True, A.UnweightedMeanFactory()),
            "does not get a plain federated_sum",
        ),
    ],
)
def test_factories_that_go_round_the_noise_are_named(factory, leak):
    assert leak in "; ".join(privacy_of(process(factory.create(FLOAT))).leaks)


def test_a_file_that_clients_share_is_a_leak():
    cached = local(lambda x: tf.data.Dataset.from_tensors(x).cache("f").reduce(0.0, tf.add))

    def step(state, values):
        out = MEAN.next(state.aggregator, tff.federated_map(cached, values))
        return out.result, out.state, ()

    assert "by way of a file" in privacy_of(process(MEAN, step)).leaks[0]


class TestTrees:
    def with_state(self, given=lambda old: old, kept=lambda old, new: new, model=None):
        def step(state, values):
            out = TREE.next(given(state.aggregator), values)
            new = out.result if model is None else model(out.state)
            return new, kept(state.aggregator, out.state), out.state.query_state.tree.noise

        return privacy_of(process(TREE, step))

    def test_a_state_that_is_only_repacked_keeps_the_claim(self):
        def copied(state):
            return tff.federated_map(local(lambda x: tf.nest.map_structure(tf.identity, x)), state)

        found = self.with_state(copied, lambda _, new: copied(new))
        assert (found.leaks, found.tree_state) == ((), (1, 2))
        assert found.not_private[0] == "the metric [0]" and "tree's own" in found.not_private[1]

    @pytest.mark.parametrize(
        "change",
        [
            {"given": lambda _: TREE.initialize()},
            {"kept": lambda old, _: old},
            {
                "given": lambda old: tff.federated_map(
                    local(lambda x: tf.nest.map_structure(abs, x)), old
                )
            },
        ],
    )
    def test_one_that_is_dropped_or_changed_does_not(self, change):
        assert "does not go unchanged" in self.with_state(**change).leaks[0]

    def test_nor_does_a_model_that_sees_the_stored_noise(self):
        total = local(lambda noise: tf.cast(tf.reduce_sum(noise), tf.float32))
        found = self.with_state(
            model=lambda new: tff.federated_map(total, new.query_state.tree.noise[0])
        )
        assert found.leaks[0].startswith("the state (model) depends on the noise that")


@pytest.mark.parametrize("is_exposed", [False, True])
def test_state_at_the_clients_may_hold_their_own_data_but_no_aggregate(is_exposed):
    at_clients = tff.FederatedType(np.float32, tff.CLIENTS)
    initialize = tff.federated_computation(
        lambda: (tff.federated_value(0.0, tff.SERVER), tff.federated_value(0.0, tff.CLIENTS))
    )

    @tff.federated_computation((tff.FederatedType(np.float32, tff.SERVER), at_clients), at_clients)
    def next_fn(state, values):
        own = tff.federated_map(
            add, (state[1], send(tff.federated_sum(values)) if is_exposed else values)
        )
        return MEAN.next(MEAN.initialize(), state[1]).result, own

    found = Package.from_process(tff.templates.IterativeProcess(initialize, next_fn)).privacy
    assert (bool(found.leaks), found.not_private) == (is_exposed, ("the state at the clients",))


def composed(work):
    """The state of `compose_learning_process`. `work` gives the clients' values and its state."""
    fields = ("global_model_weights", "distributor", "client_work", "aggregator", "finalizer")
    initialize = tff.federated_computation(
        lambda: tff.federated_value(dict.fromkeys(fields, 0.0), tff.SERVER)
    )

    @tff.federated_computation(
        initialize.type_signature.result, tff.FederatedType(np.float32, tff.CLIENTS)
    )
    def next_fn(state, values):
        values, kept = work(state.client_work, values)
        model = MEAN.next(MEAN.initialize(), values).result
        return tff.federated_zip(
            dict(zip(fields, [model, state[1], kept, state[3], state[4]], strict=True))
        )

    return tff.templates.IterativeProcess(initialize, next_fn)


def centring(state, values):
    return tff.federated_map(add, (values, send(tff.federated_mean(values)))), state


@pytest.mark.parametrize(
    ("work", "not_private", "leak"),
    [
        (lambda state, x: (x, state), ["zeroed_count"], None),
        (lambda state, x: (x, state), ["the total weight"], "depends on the total weight"),
        (lambda state, x: (x, tff.federated_sum(x)), [], "(client_work) gets no noise"),
        (centring, [], "depends on an aggregate"),
        (None, [], "was only declared"),
    ],
)
def test_what_an_older_package_declared_is_checked_against_its_graphs(work, not_private, leak):
    package = Package.from_process(composed(work) if work else process(MEAN))
    declared = package_pb2.Manifest.Privacy(
        noise_multipliers=[2], clients_per_round=10, not_private=not_private
    )
    found = stored_privacy.read(declared, package.staged, package.signature)
    assert (found.noise_multiplier, found.has_short_tails) == (2, True)
    assert [leak in each for each in found.leaks] == ([True] if leak else [])
