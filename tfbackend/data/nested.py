"""Takes Arrow's nested arrays apart, and puts them together again with other children."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend.graphs.columns import splits_of

_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
_ENCODINGS = (pa.BaseExtensionType, pa.DictionaryType, pa.RunEndEncodedType, pa.UnionType)


def children(array: pa.Array) -> list[pa.Array]:
    """A record's fields, the items of lists end to end, or the keys and the values of maps."""
    kind = array.type
    if pa.types.is_struct(kind):
        return [array.field(index) for index in range(kind.num_fields)]
    if pa.types.is_map(kind):
        return children(_entries(array).flatten())
    if pa.types.is_fixed_size_list(kind):  # Here a null takes room too.
        return [array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size)]
    return [array.flatten()]


def with_children(array: pa.Array, new: Sequence[pa.Array]) -> pa.Array:
    """The array with `new` for what `children` gives. Their types may differ, but no length."""
    kind, mask = array.type, array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(new, [field.name for field in kind], mask=mask)
    if pa.types.is_map(kind):
        return pa.MapArray.from_arrays(_offsets(_entries(array)), *new, mask=mask)
    if pa.types.is_fixed_size_list(kind) and kind.list_size:
        return pa.FixedSizeListArray.from_arrays(*new, kind.list_size, mask=mask)
    return pa.LargeListArray.from_arrays(_offsets(array), *new, mask=mask)


def is_plain(kind: pa.DataType) -> bool:
    """Whether no part of a type is one that Arrow cannot sort, or a store's block cannot hold."""
    if isinstance(kind, _ENCODINGS) or kind in _VIEWS:
        return False
    return all(is_plain(kind.field(index).type) for index in range(kind.num_fields))


def plain(array: pa.Array) -> pa.Array:
    """The same values in a type that `is_plain`. A union becomes a record of its members."""
    kind = array.type
    if is_plain(kind):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return plain(array.storage)
    if kind in _VIEWS:
        return array.cast(_VIEWS[kind])
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return plain(array.values).take(np.searchsorted(array.run_ends, rows, "right"))
    if pa.types.is_union(kind):
        return _members(array)
    return with_children(array, [plain(child) for child in children(array)])


def _entries(maps: pa.Array) -> pa.Array:
    """Maps as lists of records, for which Arrow has more functions."""
    return maps.view(pa.list_(maps.type.field(0)))


def _offsets(lists: pa.Array) -> np.ndarray:
    return splits_of(pc.list_value_length(lists).fill_null(0).to_numpy())


def _members(union: pa.Array) -> pa.Array:
    def own_buffer(index: int, dtype: type) -> np.ndarray:
        # `type_codes` and `offsets` take no account of a slice.
        count = union.offset + len(union)
        return np.frombuffer(union.buffers()[index] or b"", dtype, count)[union.offset :]

    codes = own_buffer(1, np.int8)
    rows = own_buffer(2, np.int32) if union.type.mode == "dense" else np.arange(len(union))
    members = [
        plain(union.field(index)).take(pa.array(rows, mask=codes != code))
        for index, code in enumerate(union.type.type_codes)
    ]
    return pa.StructArray.from_arrays(members, [field.name for field in union.type])
