"""A user's arrays standing in for their concatenation, so that each is copied only once."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbackend.graphs import columns


class RowBlocks:
    """As much of an array as a `Column`'s values need be. A slice must not cut a block."""

    def __init__(self, blocks: Sequence[np.ndarray], splits: np.ndarray, like: Any) -> None:
        self._blocks = blocks
        self._splits = splits
        self.dtype = like.dtype
        self.itemsize = like.itemsize
        self.shape = (int(splits[-1] - splits[0]), *like.shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks)

    def __getitem__(self, rows: slice) -> RowBlocks:
        start, stop = self._splits.searchsorted(self._splits[0] + (rows.start, rows.stop))
        return RowBlocks(self._blocks[start:stop], self._splits[start : stop + 1], self)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        self.copy_into(array)
        return array

    def copy_into(self, target: np.ndarray) -> None:
        if self._blocks:
            np.concatenate(self._blocks, out=target)


def column_of(blocks: Sequence[np.ndarray]) -> columns.Column:
    """One or more arrays that differ only in length, in the layout `ROWS`."""
    splits = columns.splits_of(list(map(len, blocks)))
    values: Any = RowBlocks(blocks, splits, blocks[0])
    return columns.Column(values, splits)


def copy_into(target: np.ndarray, source: np.ndarray | RowBlocks) -> None:
    if isinstance(source, RowBlocks):
        source.copy_into(target)
    else:
        target[...] = source


def joined(packed: Any) -> Any:
    """A `Column` or `Sequences` with real arrays."""
    if isinstance(packed, columns.Sequences):
        return dataclasses.replace(packed, columns=tuple(map(joined, packed.columns)))
    return dataclasses.replace(packed, values=np.asarray(packed.values))
