"""No rewrite of Grappler's or XLA's changes a value, and those that are safe still happen."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tests.kernels import Summed
from tests.numeric import rewrites
from tests.numeric.rewrites import X
from tests.rounds.programs import INLINE
from tfbackend.graphs import grappler, inspection, purify
from tfbackend.graphs.fences import for_grappler, for_xla
from tfbackend.language.intrinsics import at_clients, at_server

X_TYPE = tff.TensorType(np.float32, X.shape)
FOR_GRAPPLER = {**rewrites.GRAPPLER, **rewrites.ONEDNN, **rewrites.OTHERS}


def numbers(function, x):
    return [tf.cast(result, tf.float64) for result in tf.nest.flatten(function(x))]


def side_by_side(functions):
    """Each gets a copy of its own, since a rewrite may skip a tensor with several readers."""
    return lambda copies: [
        result for i, f in enumerate(functions.values()) for result in numbers(f, copies[i])
    ]


def wrong_ones(functions, results):
    results, wrong = iter(tf.nest.flatten(results)), []
    for name, function in functions.items():
        for wanted in numbers(function, tf.constant(X)):
            got = np.asarray(next(results))
            if got.shape != wanted.shape or not np.allclose(got, wanted, 1e-5, 0, equal_nan=True):
                wrong.append(name)
    return wrong


def results_of(way, functions, folder):
    copies = np.stack([X] * len(functions))
    copies_type = tff.TensorType(np.float32, copies.shape)
    local = tff.tensorflow.computation(side_by_side(functions), copies_type)
    total = tff.federated_computation(
        lambda data: tff.federated_sum(tff.federated_map(local, data)), at_clients(copies_type)
    )
    if way == "call":
        return total([copies])
    if way == "server":
        return local(copies)
    if way == "form":
        one_round = tff.federated_computation(
            lambda state, data: (state, total(data)), at_server(np.int32), at_clients(copies_type)
        )
        form = mapreduce.get_map_reduce_form_for_computation(one_round)
        return form.work(copies, form.prepare(0))[0]
    if way == "state":
        # The draw is always 1, and keeps the data from being a constant.
        drawn = tff.tensorflow.computation(
            lambda: copies * tf.cast(tf.random.uniform([]) < 2, tf.float32)
        )
        initialize = tff.federated_computation(
            lambda: tff.federated_map(local, tff.federated_eval(drawn, tff.SERVER))
        )
        return mapreduce.get_state_initialization_computation(initialize)()
    package = mapreduce.Package.from_process(total)
    if way == "run":
        clients = {"a": copies[None]}
        return beam_pipelines.run_rounds(
            package, clients, 1, folder, pipeline_options=INLINE
        ).output()
    mapreduce.export_saved_model(package, folder)
    upload = tf.saved_model.load(folder).signatures["work"](data=tf.constant(copies))
    return [upload[f"upload_{index}"] for index in range(len(upload))]


@pytest.mark.parametrize(
    "way",
    [
        "call",
        "SavedModel",
        *(pytest.param(way, marks=pytest.mark.slow) for way in ("server", "form", "state", "run")),
    ],
)
def test_grappler_changes_no_value(way, tmp_path):
    assert wrong_ones(FOR_GRAPPLER, results_of(way, FOR_GRAPPLER, tmp_path / "out")) == []


@pytest.mark.slow
def test_grappler_changes_no_value_with_onednn_turned_on():
    tests = [f"{__file__}::test_grappler_changes_no_value[{w}]" for w in ("server", "SavedModel")]
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *tests], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_without_its_fences_grappler_changes_values(unfenced):
    wrong = wrong_ones(rewrites.GRAPPLER, results_of("form", rewrites.GRAPPLER, None))
    assert {"guard", "quotient", "times zero", "negated comparison"} <= set(wrong)


def under_xla(functions):
    def work(dataset):
        all_of_them = side_by_side(functions)
        first = [tf.zeros_like(result) for result in all_of_them([tf.constant(X)] * len(functions))]
        return dataset.reduce(tuple(first), lambda _, copies: tuple(all_of_them(copies)))

    copies = np.stack([X] * len(functions))
    summed = Summed(work, tff.SequenceType((np.float32, copies.shape)))
    results = summed([[copies]])
    assert summed.ran_on_xla_alone(), summed.kernel.xla_blocker
    return results


def test_xla_changes_no_value():
    assert wrong_ones(rewrites.XLA, under_xla(rewrites.XLA)) == []


@pytest.mark.slow
def test_without_its_fences_xla_changes_values(monkeypatch):
    monkeypatch.setattr(for_xla, "add_fences", lambda graph_def: None)
    wrong = wrong_ones(rewrites.XLA, under_xla(rewrites.XLA))
    assert {"guard", "floor division", "mask", "mean of ones"} <= set(wrong)


def optimised(function):
    block = tff.tensorflow.computation(function, X_TYPE).to_building_block()
    return grappler.optimise(block, grappler.merged_config())


def test_true_constants_are_folded_and_no_fence_is_left():
    def scaled(x):
        scale = (tf.reduce_sum(tf.range(5.0) / 3 * 0) + 1 - tf.exp(2.0) ** 0.5) / 41
        return x * 1 * scale

    block = optimised(scaled)
    assert inspection.operations(block) <= {"Placeholder", "Const", "Mul", "Identity"}
    assert inspection.count_nodes(block) <= 4


def test_a_product_is_still_fused_with_its_bias():
    graph = for_grappler.fenced(purify.local_graph(optimised(lambda x: tf.tanh(rewrites.dense(x)))))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(graph.graph_def, name="")
        options = tf.compat.v1.RunOptions(output_partition_graphs=True)
        metadata = tf.compat.v1.RunMetadata()
        session.run(graph.outputs, {graph.inputs[0]: X}, options, metadata)
    operations = inspection.graph_operations(metadata.partition_graphs[0])
    assert "BiasAdd" not in operations
    assert any("FusedMatMul" in operation for operation in operations)
