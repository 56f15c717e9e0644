import collections
import dataclasses
import pickle

import attrs
import pytest

from tfbackend import structure
from tfbackend.language.structure import NamedFields
from tfbackend.structure import Struct

MIXED = Struct([("a", 1), (None, Struct.named(b=2))])


@dataclasses.dataclass(frozen=True)
class Record:
    a: int
    b: int


@attrs.frozen
class Private:
    a: int
    _b: int


def test_a_struct_is_a_value():
    twin = pickle.loads(pickle.dumps(MIXED))
    assert twin == MIXED and hash(twin) == hash(MIXED)
    assert Struct.named(a=1) != Struct.unnamed(1)
    assert repr(MIXED) == "Struct([('a', 1), (None, Struct([('b', 2)]))])"


def test_names_and_positions():
    assert structure.name_list_with_nones(MIXED) == ["a", None]
    assert structure.name_to_index_map(MIXED) == {"a": 0}
    assert structure.has_field(MIXED, "a") and not structure.has_field(MIXED, "b")
    with pytest.raises(AttributeError, match=r"The fields are \['a'\]"):
        MIXED["b"]


def test_only_uniformly_named_structs_become_dicts_or_tuples():
    assert structure.to_odict(Struct.named(a=Struct.named(b=1)), recursive=True) == {"a": {"b": 1}}
    assert structure.to_odict_or_tuple(Struct([])) == ()
    for convert in (structure.to_odict, structure.to_odict_or_tuple):
        with pytest.raises(ValueError, match="names"):
            convert(MIXED)


def test_mapping_needs_equal_structures():
    assert structure.flatten(structure.map_structure(lambda a, b: a + b, MIXED, MIXED)) == [2, 4]
    with pytest.raises(TypeError, match="differ"):
        structure.map_structure(max, MIXED, Struct.unnamed(1, Struct.named(b=2)))
    with pytest.raises(ValueError, match="2 leaves"):
        structure.pack_sequence_as(MIXED, [1, 2, 3])


@pytest.mark.parametrize(
    "build",
    [
        Record,
        Private,
        collections.namedtuple("Pair", "a b"),
        lambda a, b: {"b": b, "a": a},
        lambda a, b: Struct.named(a=a, b=b),
    ],
)
def test_updating_keeps_the_container(build):
    updated = structure.update_struct(build(1, 2), a=5)
    assert updated == build(5, 2) and type(updated) is type(build(5, 2))
    with pytest.raises((KeyError, TypeError), match="No field is named 'c'"):
        structure.update_struct(build(1, 2), c=5)


def test_the_functions_take_what_stands_for_a_struct_in_a_tensorflow_computation():
    value = NamedFields(z=1, a=(2, 3))
    assert (structure.flatten(value), structure.name_list(value)) == ([1, 2, 3], ["z", "a"])
    doubled = structure.map_structure(lambda x: 2 * x, value)
    assert doubled == Struct.named(z=2, a=Struct.unnamed(4, 6))
