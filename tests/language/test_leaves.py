import collections
import dataclasses

import numpy as np
import pytest

import tfbackend as tff
from tfbackend.language import leaves

OD = collections.OrderedDict
Reversed = collections.namedtuple("Reversed", ["b", "a"])
STATE = tff.to_type(OD(pair=OD(a=np.int32, b=np.int32), rest=[np.int32, ()]))


@dataclasses.dataclass
class Counted:
    total: object
    seen: object = dataclasses.field(init=False)


@pytest.mark.parametrize(
    "pair",
    [(1, 2), [1, 2], {"b": 2, "a": 1}, Reversed(b=2, a=1), tff.structure.Struct.named(b=2, a=1)],
)
def test_fields_match_by_name_in_any_container(pair):
    assert leaves.flatten_value({"rest": (3, []), "pair": pair}, STATE) == [1, 2, 3]


@pytest.mark.parametrize(
    ("pair", "problem"),
    [
        ({"a": 1}, "missing 'b'"),
        ({"a": 1, "B": 2}, "missing 'b'; unexpected 'B'"),
        ((1, 2, 3), "expected 2 elements, found 3"),
        (7, "not a container but of class int"),
    ],
)
def test_what_does_not_match_is_named(pair, problem):
    with pytest.raises(TypeError, match=f"at pair .*{problem}"):
        leaves.flatten_value({"pair": pair, "rest": (3, ())}, STATE)


def test_a_plain_dict_never_fills_unnamed_fields_by_its_order():
    unnamed = tff.to_type((np.int32, np.int32))
    assert leaves.flatten_value(OD(b=1, a=2), unnamed) == [1, 2]
    with pytest.raises(TypeError, match="unexpected 'b', 'a'"):
        leaves.flatten_value({"b": 1, "a": 2}, unnamed)


def test_packing_restores_the_containers():
    assert leaves.leaf_paths(STATE) == ["pair.a", "pair.b", "rest[0]"]
    assert leaves.pack_value([1, 2, 3], STATE) == OD(pair=OD(a=1, b=2), rest=[3, ()])
    fields = [("total", np.int32), ("seen", np.int32)]
    counted = leaves.pack_value([1, 2], tff.StructWithPythonType(fields, Counted))
    assert (counted.total, counted.seen) == (1, 2)
    with pytest.raises(ValueError, match="3 leaves, not 2"):
        leaves.pack_value([1, 2], STATE)
