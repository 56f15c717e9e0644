import collections
import copy
import pickle
from concurrent import futures

import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language import type_checks, types

OD = collections.OrderedDict
Point = collections.namedtuple("Point", ["x", "y"])


def nest(leaf, depth):
    for _ in range(depth):
        leaf = tff.StructType([leaf])
    return leaf


def test_equal_types_are_one_object_across_threads_and_pickling():
    def build(_):
        return tff.FederatedType(OD(a=Point(np.int32, (np.float32, [None, 71]))), tff.CLIENTS)

    with futures.ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(build, range(40))
    assert all(other is first for other in others)
    assert pickle.loads(pickle.dumps(first)) is first
    assert copy.deepcopy(first) is first


def test_containers_tell_types_apart_but_not_their_meaning():
    bare, boxed = (
        tff.StructType([("x", np.int32), ("y", np.int32)]),
        tff.to_type(Point(*[np.int32] * 2)),
    )
    assert bare != boxed
    assert bare.is_equivalent_to(boxed)
    with pytest.raises(tff.types.TypesNotIdenticalError, match="Python containers"):
        bare.check_identical_to(boxed)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: tff.TensorType(None), TypeError, "cannot be None"),
        (lambda: tff.TensorType(np.datetime64), TypeError, "cannot have the dtype"),
        (lambda: tff.TensorType(np.int32, [-1]), ValueError, "Write None"),
        (lambda: tff.TensorType(np.int32, 3), TypeError, "A shape is a sequence"),
        (lambda: tff.StructType([("", np.int32)]), ValueError, "cannot be empty"),
        (lambda: tff.to_type({1: np.int32}), TypeError, "must be strings"),
        (lambda: tff.FederatedType(np.int32, "server"), TypeError, "SERVER or CLIENTS"),
        (lambda: tff.SequenceType(tff.SequenceType(np.int32)), ValueError, "cannot hold"),
    ],
)
def test_malformed_types_are_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_the_elements_of_a_sequence_use_tuples_for_lists():
    element = tff.SequenceType(OD(pair=[np.int32, np.int32])).element
    assert element.pair.python_container is tuple


def test_a_mismatch_gives_the_path_through_structs_placements_and_sequences():
    def data(dtype):
        batch = OD(x=np.float32, y=(np.int32, np.int32, dtype))
        return tff.to_type(OD(data=tff.FederatedType(tff.SequenceType(batch), tff.CLIENTS)))

    with pytest.raises(tff.types.TypeNotAssignableError) as caught:
        data(np.int64).check_assignable_from(data(np.int32))
    assert "at data.y[2]: expected int64, found int32" in str(caught.value)
    assert caught.value.target_type is data(np.int64)


def test_a_mismatch_names_missing_and_unexpected_fields():
    wanted, given = tff.to_type(OD(a=np.int32, b=np.int32)), tff.to_type(OD(a=np.int32, c=np.int32))
    assert "missing 'b'; unexpected 'c'" in type_checks.describe_mismatch(wanted, given)


def test_no_depth_is_too_much():
    exact, loose = (nest(tff.TensorType(np.int32, [size]), 3000) for size in (2, None))
    assert loose.is_assignable_from(exact) and not exact.is_assignable_from(loose)
    assert str(exact) == "<" * 3000 + "int32[2]" + ">" * 3000
    assert tff.types.count(exact, lambda node: True) == 3001
    assert len(types.brief(exact)) < 200


def test_values_take_the_containers_of_their_type():
    pairs = [tff.structure.Struct.unnamed(1, 2)]
    for holder in (tff.SequenceType, lambda member: tff.FederatedType(member, tff.CLIENTS)):
        (point,) = tff.types.type_to_py_container(pairs, holder(Point(np.int32, np.int32)))
        assert (point.x, point.y) == (1, 2)
    spec = tff.StructType([("a", np.int32), ("b", [np.bool_])])
    assert tff.types.structure_from_tensor_type_tree(str, spec) == OD(a="int32", b=["bool"])
