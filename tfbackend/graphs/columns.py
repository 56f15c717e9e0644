"""Many values as a few flat arrays: the form in which clients enter and leave a graph."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbackend.language import types


class Layout(enum.Enum):
    """How a `Column` lays out its tensors. It follows from their type alone."""

    STACKED = "every dimension is known: tensor i is values[i]"
    ROWS = "only the first is unknown: tensor i is values[splits[i]:splits[i + 1]]"
    FLAT = "otherwise: as ROWS over flattened tensors, each reshaped to its entry in `shapes`"

    @classmethod
    def of(cls, tensor_type: types.TensorType) -> Layout:
        shape = tensor_type.shape
        if shape is None or None in shape[1:]:
            return cls.FLAT
        return cls.ROWS if None in shape else cls.STACKED


def host_dtype(tensor_type: types.TensorType) -> np.dtype:
    """The dtype of our arrays of that type. Strings are `bytes` objects."""
    return np.dtype(object) if tensor_type.dtype.kind in "US" else tensor_type.dtype


def splits_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """The n + 1 boundaries of n runs laid end to end."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=splits[1:])
    return splits


@dataclasses.dataclass(frozen=True)
class Column:
    """Tensors of one type, in the `Layout` of that type. `splits` starts at 0."""

    values: np.ndarray
    splits: np.ndarray | None = None
    shapes: Column | None = None

    @classmethod
    def of(cls, tensor_type: types.TensorType, tensors: Sequence[np.ndarray]) -> Column:
        """Packs arrays that already have the right dtype and shape."""
        dtype, layout = host_dtype(tensor_type), Layout.of(tensor_type)
        if layout is Layout.FLAT:
            shapes = [np.array(tensor.shape, np.int64) for tensor in tensors]
            flat = cls.of(types.TensorType(tensor_type.dtype, [None]), [t.ravel() for t in tensors])
            return cls(flat.values, flat.splits, cls.of(SHAPE_TYPE, shapes))
        shape = tuple(size for size in tensor_type.shape or () if size is not None)
        if layout is Layout.STACKED:
            return cls(np.stack(tensors) if tensors else np.empty((0, *shape), dtype))
        values = np.concatenate(tensors) if tensors else np.empty((0, *shape), dtype)
        return cls(values, splits_of([len(tensor) for tensor in tensors]))

    def __len__(self) -> int:
        return len(self.values) if self.splits is None else len(self.splits) - 1

    def __getitem__(self, index: int) -> np.ndarray:
        if self.splits is None:
            return self.values[index, ...]
        rows = self.values[self.splits[index] : self.splits[index + 1]]
        return rows if self.shapes is None else rows.reshape(self.shapes[index])

    def window(self, start: int, stop: int) -> Column:
        """Tensors `start` to `stop`, sharing their memory."""
        if self.splits is None:
            return Column(self.values[start:stop])
        splits = self.splits[start : stop + 1]
        shapes = None if self.shapes is None else self.shapes.window(start, stop)
        return Column(self.values[splits[0] : splits[-1]], splits - splits[0], shapes)


SHAPE_TYPE = types.TensorType(np.int64, [None])


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Sequences of one type: sequence i is elements `offsets[i]` to `offsets[i + 1]`.

    There is a column for each leaf of the element type, in leaf order. `offsets` starts at 0.
    """

    offsets: np.ndarray
    columns: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> list[list[np.ndarray]]:
        """The leaves of each element of one sequence."""
        elements = range(self.offsets[index], self.offsets[index + 1])
        return [[column[element] for column in self.columns] for element in elements]

    def window(self, start: int, stop: int) -> Sequences:
        """Sequences `start` to `stop`, sharing their memory."""
        offsets = self.offsets[start : stop + 1]
        columns = tuple(column.window(offsets[0], offsets[-1]) for column in self.columns)
        return Sequences(offsets - offsets[0], columns)


Packed = Column | Sequences


def concatenate(parts: Sequence[Any]) -> Any:
    """One or more `Column`s, or `Sequences`, of one type as one."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if isinstance(first, Sequences):
        by_leaf = zip(*(part.columns for part in parts), strict=True)
        return Sequences(_chain([part.offsets for part in parts]), tuple(map(concatenate, by_leaf)))
    return Column(
        np.concatenate([part.values for part in parts]),
        None if first.splits is None else _chain([part.splits for part in parts]),
        None if first.shapes is None else concatenate([part.shapes for part in parts]),
    )


def _chain(splits: Sequence[np.ndarray]) -> np.ndarray:
    return splits_of(np.concatenate([np.diff(part) for part in splits]))


@dataclasses.dataclass(frozen=True)
class Shard:
    """Some clients: their ids, and one entry per client in each leaf of the client type.

    Ids are read only to key random work and to name a failure, so they may be a lazy sequence.
    """

    ids: Sequence[str]
    leaves: Sequence[Packed]

    def __len__(self) -> int:
        return len(self.ids)

    def window(self, start: int, stop: int) -> Shard:
        """Clients `start` to `stop`, sharing their memory."""
        return Shard(self.ids[start:stop], [leaf.window(start, stop) for leaf in self.leaves])
