import numpy as np
import pytest
import tensorflow as tf

from tfbackend.runtime import comparison

BFLOAT16 = tf.bfloat16.as_numpy_dtype


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        (np.float32([1, np.nan, np.inf]), np.float32([1.00005, np.nan, np.inf])),
        (np.float32([1000, 0]), np.float32([1000, 0.001])),
        (np.array([1], BFLOAT16), np.array([1.01], BFLOAT16)),
        (np.complex64(1j), np.complex64(1.00001j)),
        (np.array(b"a\0", object), b"a\0"),
        (np.zeros([0, 2]), np.zeros([0, 2])),
    ],
)
def test_rounding_is_no_difference(expected, found):
    assert comparison.first_difference([expected], [found], [False]) is None


@pytest.mark.parametrize(
    ("expected", "found", "texts"),
    [
        (np.float32([[1, 2]]), np.float32([[1, 2.001]]), ("2.0 at [0, 1]", "2.001")),
        (np.float32([np.inf, 0]), np.float32([np.inf, np.nan]), ("0.0 at [1]", "nan")),
        (np.int64(10**15), np.int64(10**15 + 1), ("1000000000000000", "1000000000000001")),
        (np.array(b"a", object), b"a\0", ("b'a'", r"b'a\x00'")),
        (np.zeros(1), np.zeros(2), ("shape [1]", "shape [2]")),
    ],
)
def test_a_difference_is_located(expected, found, texts):
    both = ([0, expected], [1, found])
    assert comparison.first_difference(*both, [True, False]) == (1, *texts)
