"""Generated programs give the reference executor's answer as a saved package, through a run."""

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import run_rounds
from mapreduce import Package
from tests import programs
from tests.conformance import support
from tests.rounds.programs import INLINE

SEEDS = range(24)
QUICK = 4


def as_process(computation, state):
    """A store gives a client one record, so its sequence is stored as a vector."""
    state_type, data_type = computation.type_signature.parameter
    *tensors, _ = data_type.member
    stored = [*tensors, tff.TensorType(np.int32, [None])]

    @tff.tensorflow.computation(tuple(stored))
    def restore(record):
        return [*record[:-1], tf.data.Dataset.from_tensor_slices(record[-1])]

    @tff.federated_computation
    def initialize():
        return tff.federated_value(tff.to_value(state, state_type.member), tff.SERVER)

    @tff.federated_computation(state_type, tff.FederatedType(stored, tff.CLIENTS))
    def one_round(state, records):
        return computation(state, tff.federated_map(restore, records))

    return tff.templates.IterativeProcess(initialize, one_round)


@pytest.mark.parametrize(
    "seed", [*SEEDS[:QUICK], *(pytest.param(s, marks=pytest.mark.slow) for s in SEEDS[QUICK:])]
)
def test_a_run_agrees_with_the_reference_executor(seed, tmp_path):
    computation, state, data = programs.as_round(programs.generate(seed))
    context = tff.backends.test.create_reference_execution_context()
    with tff.framework.get_context_stack().install(context):
        expected = support.plain(tff, computation(state, data))

    Package.from_process(as_process(computation, state)).save(tmp_path / "package")
    clients = {f"client {number}": value for number, value in enumerate(data)}
    ways = {"inline": {"pipeline_options": INLINE}, "beam": {"shards": 3}}
    for name, way in ways.items():
        run = run_rounds(tmp_path / "package", clients, 1, tmp_path / name, **way)
        programs.assert_same(support.plain(tff, [run.state(), run.output()]), expected, name)
