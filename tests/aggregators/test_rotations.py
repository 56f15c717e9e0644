"""The rotations, against SciPy's matrices and the plain sum."""

import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf

import tfbackend as tff
from tfbackend.aggregators.rotations import transforms

HADAMARD = tff.aggregators.HadamardTransformFactory
FOURIER = tff.aggregators.DiscreteFourierTransformFactory


@pytest.mark.parametrize("size", [1, 2, 16, 512])
def test_the_fast_transform_is_hadamard_s_matrix(size):
    vector = np.random.default_rng(0).normal(size=size)
    expected = scipy.linalg.hadamard(size) @ vector / np.sqrt(size)
    np.testing.assert_allclose(transforms.walsh_hadamard(tf.constant(vector)), expected, atol=1e-12)


@pytest.mark.parametrize("transform", [transforms.HADAMARD, transforms.FOURIER])
def test_a_rotation_keeps_the_norm_and_flattens_what_the_transform_alone_would_pile_up(transform):
    first, second = (transform.forward(tf.ones([1024]), [7, n]).numpy() for n in (0, 1))
    assert np.linalg.norm(first) == pytest.approx(32)
    assert np.abs(first).max() < 5
    assert abs(first @ second) < 200


@pytest.mark.parametrize(("factory", "padded"), [(HADAMARD, 16), (FOURIER, 10)])
def test_sums_come_back_in_their_dtypes_under_a_new_rotation_each_round(factory, padded):
    value = {"a": np.arange(9.0).reshape(3, 3) + 1e-10, "b": np.float16(2), "c": np.float32([])}
    value_type = tff.to_type({name: (x.dtype, x.shape) for name, x in value.items()})
    seen = tff.aggregators.add_measurements(
        tff.aggregators.SumFactory(), server_measurement_fn=lambda total: {"total": total}
    )
    process = factory(seen, num_repeats=2).create(value_type)
    first = process.next(process.initialize(), [value, value])
    second = process.next(first.state, [value, value])
    for name, part in second.result.items():
        np.testing.assert_allclose(part, 2 * value[name], rtol=0, atol=1e-13, strict=True)
    (old,), (new,) = first.measurements.values(), second.measurements.values()
    assert old["total"]["a"].shape == (padded,)
    assert not np.allclose(old["total"]["a"], new["total"]["a"])


@pytest.mark.parametrize(
    ("value_type", "message"),
    [((np.int32, np.float32), "only floats, or only integers"), ((np.float32, [None]), "known")],
)
def test_types_that_cannot_be_rotated_are_refused(value_type, message):
    with pytest.raises(TypeError, match=message):
        HADAMARD().create(tff.to_type(value_type))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((1.0, 10), "expected_clients_per_round above 10"), ((0.1, 10, 23), "at most 22")],
)
def test_the_distributed_mean_refuses_what_cannot_work(arguments, message):
    with pytest.raises(ValueError, match=message):
        tff.learning.ddp_secure_aggregator(*arguments)
