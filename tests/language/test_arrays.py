import ml_dtypes
import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language import arrays


@pytest.mark.parametrize(
    ("value", "dtype", "shape", "reason"),
    [
        (2**31, np.int32, (), "2147483648 is outside"),
        (np.array([1, 300]), np.uint8, [2], "300 is outside 0 to 255"),
        (-1, np.uint64, (), "-1 is outside"),
        ([1, 2**64], np.uint64, [2], "is outside"),
        ([-1, 2**63], np.int64, [2], "is outside"),
        (1e39, np.float32, (), "too large"),
        (70000, np.float16, (), "too large"),
        (10**400, np.float64, (), "too large"),
        (1.5, np.int32, (), "float values, such as 1.5"),
        (1j, np.float32, (), "complex"),
        (2, np.bool_, (), "int values"),
        ("7", np.int32, (), "'7'"),
        (None, np.float32, (), "None"),
        ([b"a", 7], np.str_, [2], "not a string"),
        ([[1], [2, 3]], np.int32, [2, None], "rows differ in length"),
        ([1, 2], np.int32, [3], r"shape is \[2\]"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(value, dtype, shape, reason):
    with pytest.raises(arrays.ValueMismatchError, match=f"at a.b .*{reason}"):
        arrays.to_array(value, tff.TensorType(dtype, shape), "a.b")


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([0, 255], np.uint8),
        ([1, 2**64 - 1], np.uint64),
        ([1, 2], np.float32),
        ([float("inf"), 0.5], np.float16),
        ([1.5, 2], ml_dtypes.bfloat16),
        (np.array([3, 4], np.int64), np.int8),
    ],
)
def test_a_value_that_fits_is_converted(value, dtype):
    array = arrays.to_array(value, tff.TensorType(dtype, [None]))
    assert array.dtype == dtype and array.tolist() == list(value)


def test_an_array_that_fits_is_not_copied():
    for array in (np.ones([2, 3], np.float32), np.array([[b"a"]], object)):
        assert arrays.to_array(array, tff.TensorType(array.dtype, [None, None])) is array


def test_strings_become_bytes_and_lose_nothing():
    array = arrays.to_array(["né", b"a\0"], tff.TensorType(np.str_, [2]))
    assert array.tolist() == [b"n\xc3\xa9", b"a\0"]
    assert arrays.from_array(arrays.to_array("x", tff.TensorType(np.str_))) == b"x"


def test_an_empty_list_is_no_rows_of_any_rank():
    assert arrays.to_array([], tff.TensorType(np.int32, [None, 2])).shape == (0, 2)


def test_inferred_types():
    value = {"a": (1, 2**40, 0.5, True), "b": [np.zeros([2, 1], np.int8), "s", np.float64(1)]}
    assert (
        str(arrays.infer_type(value)) == "<a=<int32,int64,float32,bool>,b=<int8[2,1],str,float64>>"
    )
    with pytest.raises(TypeError, match="no federated type"):
        arrays.infer_type({"a": None})
