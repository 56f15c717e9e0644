import numpy as np
import pytest

import tfbackend as tff

VALUE = tff.to_type({"a": tff.TensorType(np.float16, [2]), "b": np.float64})


def test_norms_and_extremes_of_any_dtype_for_one_many_and_no_clients():
    factory = tff.learning.add_debug_measurements(tff.aggregators.MeanFactory())
    process = factory.create(VALUE, tff.TensorType(np.float32))

    def measure(rows, weights):
        values = [{"a": np.float16(row[:2]), "b": np.float64(row[2])} for row in rows]
        return process.next(process.initialize(), values, weights).measurements

    rows, weights = np.array([[300, 400, 0], [1, -2, 2], [0, 0, -7]]), [1.0, 2.0, 5.0]
    norms, mean = np.linalg.norm(rows, axis=1), np.average(rows, 0, weights)
    got = measure(rows, weights)
    expected = {
        "average_client_norm": np.average(norms, weights=weights),
        "std_dev_client_norm": np.sqrt(np.cov(norms, aweights=weights)),
        "server_update_max": mean.max(),
        "server_update_norm": np.linalg.norm(mean),
        "server_update_min": mean.min(),
    }
    assert {name: got[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    assert measure(rows[:1], [3.0])["std_dev_client_norm"] == 0
    assert measure([[0.1, 0.7, 0.3]] * 3, [0.1, 0.7, 3.0])["std_dev_client_norm"] < 1e-6
    nobody = measure([], [])
    assert np.isnan([nobody[name] for name in expected]).all()


def test_what_is_no_factory_is_refused():
    with pytest.raises(TypeError, match="`aggregation_factory`"):
        tff.learning.add_debug_measurements_with_mixed_dtype(tff.aggregators.MeanFactory)
