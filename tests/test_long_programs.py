"""A computation of 5,000 chained steps goes through every part without recursion."""

import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language import serialization
from tfbackend.runtime import compiled

STEPS = 5000
INTS = tff.FederatedType(np.int32, tff.CLIENTS)


@pytest.fixture(scope="module")
def chain():
    increment = tff.tf_computation(lambda n: n + 1, np.int32)

    @tff.federated_computation(INTS)
    def run(values):
        for _ in range(STEPS):
            values = tff.federated_map(increment, values)
        return tff.federated_sum(values)

    return run


def test_it_is_printed_flattened_and_serialized(chain):
    tree = chain.to_building_block()
    assert str(tree).count("federated_map") == STEPS
    assert len(tff.framework.to_call_dominant(tree).result.locals) == STEPS + 1
    data = tff.framework.serialize_computation(chain).SerializeToString()
    assert tff.framework.deserialize_computation(serialization.parse(data)) == chain


def test_it_runs_in_the_reference_executor(chain):
    context = tff.backends.test.create_reference_execution_context()
    assert context.invoke(chain, [1]) == STEPS + 1


def test_it_compiles_and_runs(chain):
    assert compiled.CompiledEngine().run(chain.to_building_block(), [1, 2], 2) == 2 * STEPS + 3
