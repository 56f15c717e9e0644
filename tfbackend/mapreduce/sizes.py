"""How many bytes a value takes, as far as its type tells, and the most that a package allows."""

from __future__ import annotations

from typing import NamedTuple

from tfbackend.language import dtypes, leaves, types

# A graph, a checkpoint and a Beam element must each stay under protobuf's 2 GiB.
LIMIT_BYTES = 1 << 30


class Size(NamedTuple):
    """`bytes` leaves out strings, sequences and tensors of unknown shape, unless `is_exact`."""

    bytes: int
    is_exact: bool


def size_of(value_type: types.Type) -> Size:
    sizes = [_leaf_bytes(leaf) for leaf in leaves.leaf_types(value_type)]
    return Size(sum(size or 0 for size in sizes), None not in sizes)


def check_size(size_in_bytes: int, what: str) -> None:
    """Raises a `ValueError` for a value that is past the limit."""
    if size_in_bytes > LIMIT_BYTES:
        raise ValueError(
            f"{what} takes {size_in_bytes:,} bytes, and a package's limit is {LIMIT_BYTES:,} "
            "(1 GiB). Use a smaller model, or a server optimizer that keeps fewer moments."
        )


def _leaf_bytes(leaf: types.Type) -> int | None:
    if not isinstance(leaf, types.TensorType) or leaf.dtype == dtypes.STRING:
        return None
    count = dtypes.num_elements_in_shape(leaf.shape)
    return None if count is None else count * leaf.dtype.itemsize
