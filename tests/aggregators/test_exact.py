"""Secure sums with no bounds, against Python's exact arithmetic."""

import math

import numpy as np
import pytest

import tfbackend as tff
from tests.aggregators.updates import first_round
from tfbackend.aggregators.exact import ExactSecureSumFactory
from tfbackend.aggregators.windowed import WindowedSecureSumFactory


def summing(dtype, size=None, factory=ExactSecureSumFactory):
    process = factory().create(tff.to_type({"total": (dtype, [size])}))
    return lambda rows: first_round(process, [{"total": dtype(row)} for row in rows]).result[
        "total"
    ]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_of_every_size_are_summed(dtype):
    total, limits, random = summing(dtype), np.finfo(dtype), np.random.default_rng(0)
    exponents = np.arange(limits.minexp + limits.nmant, limits.maxexp - 3)
    rows = dtype(np.ldexp(random.uniform(1, 2, (3, len(exponents))), exponents))
    rows *= dtype(random.choice([-1, 1], len(exponents)))
    np.testing.assert_array_equal(total(rows[:1]), rows[0])
    np.testing.assert_allclose(total(rows), list(map(math.fsum, rows.T)), rtol=2 * limits.eps)

    ends = [limits.max, limits.min, limits.tiny, 0]
    np.testing.assert_array_equal(total([ends]), ends)
    assert total([[limits.max], [limits.tiny], [limits.min]]) == limits.tiny

    inf, nan = math.inf, math.nan
    rows = [[inf, -inf, inf, nan, 1], [inf, 1, -inf, 1, 2]]
    np.testing.assert_array_equal(total(rows), [inf, -inf, nan, nan, 3])


@pytest.mark.parametrize(("dtype", "unit"), [(np.float32, 2.0**-72), (np.float64, 2.0**-112)])
def test_a_window_rounds_to_its_unit_and_no_further(dtype, unit):
    total, random = summing(dtype, None, WindowedSecureSumFactory), np.random.default_rng(0)
    exponents = np.arange(-125, 47)
    rows = dtype(np.ldexp(random.uniform(-2, 2, (3, len(exponents))), exponents))
    rounded = np.rint(rows.astype(float) / unit) * unit
    np.testing.assert_array_equal(total(rows[:1]), rounded[0])
    expected = list(map(math.fsum, rounded.T))
    np.testing.assert_allclose(total(rows), expected, rtol=2 * np.finfo(dtype).eps)

    ends = [2.0**47, -(2.0**47), 128, -128, unit, 0]  # 128 is half a step of the highest digit.
    np.testing.assert_array_equal(total([ends, ends]), np.multiply(ends, 2))
    assert total([[2.0**47], [unit], [-(2.0**47)]]) == unit
    assert total([[], []]).size == total([]).size == 0
    for misfit in (2.0**48, -math.inf, math.nan):
        assert np.isnan(total([[1, misfit], [1, 1]])).all()


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_integers_are_exact_or_refused_by_name(dtype):
    total, least, most = summing(dtype, 2), np.iinfo(dtype).min, np.iinfo(dtype).max
    assert total([[most - 5, least + 1], [5, 2]]).tolist() == [most, least + 3]
    assert total([]).tolist() == [0, 0]
    beyond = [[[most, 0], [1, 0]]]
    if least:
        assert total([[most, least], [most, -1], [least, 1]]).tolist() == [most - 1, least]
        beyond.append([[0, least], [0, -1]])
    for rows in beyond:
        with pytest.raises(RuntimeError, match=f"sum of total does not fit {dtype.__name__}. Give"):
            total(rows)


def test_what_cannot_be_summed_is_refused():
    with pytest.raises(TypeError, match="tensors of a known rank"):
        ExactSecureSumFactory().create(tff.TensorType(np.float32, None))
    with pytest.raises(ValueError, match="No int8 lies from 200 to inf"):
        ExactSecureSumFactory((200, math.inf), (True, False)).create(tff.TensorType(np.int8))
