import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language import blocks, computation
from tfbackend.mapreduce.package import Package

PAIR = tff.StructType([np.float32, np.float32])


def generic(name, left, right):
    node = blocks.Intrinsic(f"generic_{name}", tff.FunctionType([left, right], left))
    return computation.ConcreteComputation.from_building_block(node)


def test_they_work_leaf_by_leaf_and_client_by_client():
    assert tuple(generic("plus", PAIR, PAIR)((1, 2), (10, 20))) == (11, 22)
    assert tuple(generic("divide", PAIR, np.float32)((1, 2), 4)) == (0.25, 0.5)
    placed = (tff.FederatedType(member, tff.CLIENTS) for member in (PAIR, np.float32))
    products = generic("multiply", *placed)([(1, 2), (3, 4)], [2, 10])
    assert list(map(tuple, products)) == [(2, 4), (30, 40)]


def test_a_zero_has_its_types_shape():
    zero = blocks.Intrinsic("generic_zero", tff.TensorType(np.int32, [2]))
    made = computation.ConcreteComputation.from_building_block(blocks.Lambda(None, None, zero))()
    np.testing.assert_array_equal(made, np.zeros(2, np.int32), strict=True)


def test_a_package_refuses_them_by_name():
    total, each = (tff.FederatedType(np.int32, place) for place in (tff.SERVER, tff.CLIENTS))
    add = generic("plus", each, each)
    doubled = tff.federated_computation(lambda n: tff.federated_sum(add(n, n)), each)
    assert doubled.type_signature.result == total and doubled([1, 2]) == 6
    with pytest.raises(ValueError, match="`generic_plus` cannot be compiled"):
        Package.from_process(doubled)
