"""Generated pipelines give what eager tf.data gives. `tests/pipelines.py` can run many more."""

import pytest

from tests import pipelines

QUICK, SLOW = [1, 2], [5, 10, 11, 16, 43, 53, 66]


@pytest.mark.parametrize("seed", [*QUICK, *(pytest.param(s, marks=pytest.mark.slow) for s in SLOW)])
def test_a_generated_pipeline_agrees_with_tf_data(seed):
    assert pipelines.disagreement(seed) is None
