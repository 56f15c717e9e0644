import numpy as np

import tfbackend as tff


def test_a_computations_compiled_block_runs_as_it_does():
    block = tff.tensorflow.computation(lambda x: x + 1, np.int32).to_compiled_building_block()
    assert isinstance(block, tff.framework.CompiledComputation)
    assert tff.framework.ConcreteComputation.from_building_block(block)(1) == 2
