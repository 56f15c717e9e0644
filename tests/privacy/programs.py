"""Small private programs over one number at each client, and dp-accounting called by hand."""

import functools

import dp_accounting
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import run_rounds
from mapreduce import Package

DP = tff.aggregators.DifferentiallyPrivateFactory
FLOAT, SPEC = tff.TensorType(np.float32), tf.TensorSpec([])
local = tff.tensorflow.computation
add = local(lambda a, b: a + b)


def process(aggregator, step=None):
    """By default, the state's `model` adds up the aggregator's means.

    `step(state, values)` returns the new model, the aggregator's new state, and the output.
    """

    def plain(state, values):
        out = aggregator.next(state.aggregator, values)
        return tff.federated_map(add, (state.model, out.result)), out.state, out.measurements

    @tff.federated_computation
    def initialize():
        model = tff.federated_value(0.0, tff.SERVER)
        return tff.federated_zip({"model": model, "aggregator": aggregator.initialize()})

    @tff.federated_computation(
        initialize.type_signature.result, tff.FederatedType(np.float32, tff.CLIENTS)
    )
    def next_fn(state, values):
        model, inner, output = (step or plain)(state, values)
        return tff.federated_zip({"model": model, "aggregator": inner}), output

    return tff.templates.IterativeProcess(initialize, next_fn)


@functools.cache
def gaussian(noise=1.0, size=10):
    return Package.from_process(process(DP.gaussian_fixed(noise, size, 1.0).create(FLOAT)))


@functools.cache
def tree(noise=1.0, size=10):
    return Package.from_process(process(DP.tree_aggregation(noise, size, 1.0, SPEC).create(FLOAT)))


def clients(count):
    return {f"c{index}": 0.5 for index in range(count)}


def launch(package, population, rounds, out, **arguments):
    arguments = {"pipeline_options": ["--runner=inline"]} | arguments
    return run_rounds(package, clients(population), rounds, out, **arguments)


def spent(run):
    return run.records[-1]["privacy"]


def by_hand(*spans, delta=1e-5):
    """The tighter accountant's epsilon for (noise, sampling probability, rounds) in turn."""
    accountants = [
        dp_accounting.rdp.RdpAccountant(),
        dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3),
    ]
    for noise, probability, rounds in spans:
        event = dp_accounting.PoissonSampledDpEvent(
            probability, dp_accounting.GaussianDpEvent(noise)
        )
        for accountant in accountants:
            accountant.compose(event, rounds)
    return pytest.approx(min(each.get_epsilon(delta) for each in accountants), rel=5e-4)


def tree_by_hand(noise, steps):
    relation = dp_accounting.NeighboringRelation.REPLACE_SPECIAL
    accountant = dp_accounting.rdp.RdpAccountant(neighboring_relation=relation)
    accountant.compose(dp_accounting.SingleEpochTreeAggregationDpEvent(noise, steps))
    return pytest.approx(accountant.get_epsilon(1e-5))
