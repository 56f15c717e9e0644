import enum
import functools
from collections import OrderedDict

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.aggregators.updates import FLOAT, first_round

quantize = tff.aggregators.EncodedSumFactory.quantize_above_threshold
Mode = enum.Enum("Mode", "SUM MIN MAX STACK")


@functools.cache
def two_bits():
    return quantize(2, threshold=0).create(tff.TensorType(np.float32, [5]))


def total(rows):
    return first_round(two_bits(), list(np.float32(rows))).result


@pytest.fixture
def seeded():
    context = tff.backends.native.create_sync_local_cpp_execution_context(seed=0)
    with tff.framework.get_context_stack().install(context):
        yield


@pytest.mark.usefixtures("seeded")
def test_rounding_is_to_a_neighbouring_level_unbiased_and_new_for_each_client():
    row = np.array([-1, -0.9, 0.5, 1.75, 2])
    one = total([row])
    np.testing.assert_allclose(one, np.rint(one), atol=1e-6)
    assert np.all(np.abs(one - row) < 1)
    many = total([row] * 4000)
    np.testing.assert_allclose(many / 4000, row, atol=0.03)
    assert not np.array_equal(many, total([row] * 4000))


def test_constant_huge_and_non_finite_entries_come_through():
    for row in (
        [0] * 5,
        [0.1] * 5,
        [-3e38, 3e38, 3e38, 3e38, -3e38],
        [np.nan, np.inf, -np.inf, 1, 4],
        [np.nan] * 5,
    ):
        np.testing.assert_array_equal(total([row]), np.float32(row))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_sixteen_bits_fit_any_float(dtype):
    row = np.array([-6e4, 1000, 6e4], dtype)
    found = first_round(quantize(16, 0).create(tff.TensorType(dtype, [3])), [row]).result
    assert found.dtype == dtype
    np.testing.assert_allclose(found, row, atol=2)


class Offsetting:
    """Sends each value less the server's offset, which follows the clients' values."""

    def __init__(self, modes=(Mode.MIN, Mode.MAX, Mode.SUM)):
        self.state_update_aggregation_modes = modes

    def initial_state(self):
        return (tf.constant(10.0), tf.zeros([2]))

    def get_params(self, state):
        return (state[0],), (tf.constant(2.0),), (state[0],)

    def encode(self, x, params):
        updates = tf.reduce_min(x), tf.reduce_max(x), tf.reduce_sum(x)
        return OrderedDict(halves=(x - params[0]) / 2), updates

    def decode_before_sum(self, encoded, params):
        return OrderedDict(gaps=encoded["halves"] * params[0])

    def decode_after_sum(self, total, params, count):
        return total["gaps"] + params[0] * tf.cast(count, tf.float32)

    def update_state(self, state, updates):
        return (updates[0], tf.stack(updates[1:]))


def test_an_encoder_of_ones_own_keeps_a_state_for_each_tensor():
    factory = tff.aggregators.EncodedSumFactory(lambda spec: Offsetting())
    process = factory.create(tff.to_type(OrderedDict(z=(np.float32, [2]), a=np.float32)))
    output = first_round(process, [OrderedDict(z=[1, 2], a=-3), OrderedDict(z=[4, 8], a=-5)])
    np.testing.assert_equal(dict(output.result), {"z": [5, 10], "a": -8})
    np.testing.assert_equal(dict(output.state), {"z": (1, [8, 15]), "a": (-5, [-3, -8])})
    np.testing.assert_equal(dict(process.next(output.state, []).state), dict(output.state))


def test_the_ready_made_aggregator_rounds_only_large_tensors():
    factory = tff.learning.compression_aggregator(zeroing=False, clipping=False)
    process = factory.create(tff.to_type([(np.float32, [20_000]), (np.float32, [20_001])]), FLOAT)
    value = [np.linspace(0, 1, size, dtype=np.float32) for size in (20_000, 20_001)]
    small, large = first_round(process, [value], [2.0]).result
    np.testing.assert_array_equal(small, value[0])
    assert len(np.unique(large)) == 256
    np.testing.assert_allclose(large, value[1], atol=1.001 / 255)


def test_bad_arguments_are_refused():
    def create(encoder):
        return tff.aggregators.EncodedSumFactory(lambda spec: encoder).create(FLOAT)

    with pytest.raises(TypeError, match="encoder_fn must be a function"):
        tff.aggregators.EncodedSumFactory(Offsetting())
    with pytest.raises(TypeError, match=r"has no .*initial_state, get_params"):
        create(object())
    with pytest.raises(NotImplementedError, match="asks for STACK"):
        create(Offsetting([Mode.STACK]))
    with pytest.raises(TypeError, match="got stocastic"):
        tff.learning.compression_aggregator(stocastic=False)
    with pytest.raises(ValueError, match="the lower first"):
        quantize(min_max=[1, 0])
    with pytest.raises(TypeError, match="Only floats can be quantized"):
        quantize(threshold=1).create(tff.TensorType(np.int32, [2]))
