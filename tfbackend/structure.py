"""`Struct`, a tuple whose elements may have names, and functions on nests of them."""

from tfbackend import namespaces
from tfbackend.language.structure import (
    Struct as Struct,
    flatten as flatten,
    from_container as from_container,
    has_field as has_field,
    is_same_structure as is_same_structure,
    iter_elements as iter_elements,
    map_structure as map_structure,
    name_list as name_list,
    name_list_with_nones as name_list_with_nones,
    name_to_index_map as name_to_index_map,
    pack_sequence_as as pack_sequence_as,
    to_elements as to_elements,
    to_odict as to_odict,
    to_odict_or_tuple as to_odict_or_tuple,
    update_struct as update_struct,
)

namespaces.publish(__name__)
