"""Shared by the data tests: a table's clients as plain lists, to compare with what was written."""

import collections

import numpy as np

from tfbackend.beam_pipelines.partition import partition
from tfbackend.data.options import DataOptions
from tfbackend.data.shards import ShardReader
from tfbackend.language import types


def rows_of(**fields):
    """A sequence of records. A field is a dtype, or a dtype and a shape."""
    tensors = {
        name: types.TensorType(*spec) if isinstance(spec, tuple) else types.TensorType(spec)
        for name, spec in fields.items()
    }
    return types.SequenceType(collections.OrderedDict(tensors))


def plain(value):
    """Records as tuples, arrays as lists, and bytes as text."""
    if isinstance(value, dict):
        return tuple(map(plain, value.values()))
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value.decode() if isinstance(value, bytes) else value


def read_store(store, client_type, **options):
    """Every client of a store, by id."""
    reader = ShardReader(store, client_type, DataOptions(**options))
    values = reader.values(range(len(reader.store)))
    return dict(zip(reader.store.client_ids(), plain(values), strict=True))


def read_tables(tables, out, client_type, columns=(), batch_size=None, **options):
    """Partitions with no program, then reads the store as one."""
    if "split" not in options:
        options.setdefault("client_column", "user")
    store = partition(tables, out, DataOptions(**options))
    return read_store(store, client_type, columns=columns, batch_size=batch_size)
