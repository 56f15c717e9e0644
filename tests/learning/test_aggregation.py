import numpy as np
import pytest

import tfbackend as tff
from tests.aggregators.updates import FLOAT, UPDATE, clipped, first_round, updates, vector

ROWS = [[3, 0, 4], [0.3, -0.4, 0], [1e4, 0, 0], [np.nan, 0, 0]]
KEPT = np.vstack([clipped(ROWS[:2], 1.0), np.zeros((2, 3))])


@pytest.mark.parametrize("build", [tff.learning.robust_aggregator, tff.learning.secure_aggregator])
@pytest.mark.parametrize("weights", [None, [1.0, 2.0, 3.0, 4.0]])
@pytest.mark.slow
def test_outliers_are_zeroed_and_the_rest_clipped(build, weights):
    if weights is None:
        output = first_round(build(weighted=False).create(UPDATE), updates(ROWS))
    else:
        output = first_round(build().create(UPDATE, FLOAT), updates(ROWS), weights)
    np.testing.assert_allclose(vector(output.result), np.average(KEPT, 0, weights), rtol=1e-4)
    assert output.measurements["zeroed_count"] == 2
    assert output.measurements["zeroing"]["clipped_count"] == 1


def test_the_private_aggregator_zeroes_an_outlier_and_keeps_its_bound_above_the_others():
    exact = tff.learning.dp_aggregator(0.0, 4).create(FLOAT)
    output = first_round(exact, [0.04, 0.04, 0.04, 1e6])
    assert (output.result, output.measurements["zeroed_count"]) == (pytest.approx(0.03), 1)

    noisy = tff.learning.dp_aggregator(0.5, 40).create(FLOAT)
    state, bounds = noisy.initialize(), []
    for _ in range(300):
        output = noisy.next(state, [3.0] * 40)
        state, bounds = output.state, [*bounds, output.measurements["zeroing_norm"]]
    assert 3 < np.median(bounds[100:]) < 200
    assert len(set(bounds)) > 250


def test_debug_measurements_must_keep_the_kind_of_factory():
    with pytest.raises(TypeError, match="weighted=True"):
        tff.learning.robust_aggregator(debug_measurements_fn=lambda _: tff.aggregators.SumFactory())
