"""`Struct`, a tuple whose elements may have names, and functions on nests of them."""

from typing import TYPE_CHECKING

from tfbackend import namespaces
from tfbackend.language.structure import (
    Struct,
    flatten,
    from_container,
    has_field,
    is_same_structure,
    iter_elements,
    map_structure,
    name_list,
    name_list_with_nones,
    name_to_index_map,
    pack_sequence_as,
    to_elements,
    to_odict,
    to_odict_or_tuple,
    update_struct,
)

__all__ = [
    "Struct",
    "flatten",
    "from_container",
    "has_field",
    "is_same_structure",
    "iter_elements",
    "map_structure",
    "name_list",
    "name_list_with_nones",
    "name_to_index_map",
    "pack_sequence_as",
    "to_elements",
    "to_odict",
    "to_odict_or_tuple",
    "update_struct",
]

if not TYPE_CHECKING:
    __getattr__ = namespaces.missing_name(__name__)
