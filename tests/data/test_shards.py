import json

import numpy as np
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.beam_pipelines.partition import partition
from tfbackend.data import blocks, sorting
from tfbackend.data.options import DataOptions
from tfbackend.data.shards import ShardReader
from tfbackend.graphs.columns import Column, splits_of

SHAPES = {"scalar": [], "matrix": [2, 3], "ragged": [None, 3], "free": [None, None]}


@pytest.fixture(scope="module")
def clients():
    rng = np.random.default_rng(0)

    def record(rows, columns):
        sizes = {"scalar": [], "matrix": [2, 3], "ragged": [rows, 3], "free": [rows + 1, columns]}
        return {name: rng.integers(0, 99, shape, np.int32) for name, shape in sizes.items()}

    def client():
        rows, columns = rng.integers(0, 3, 2)
        return [record(rows, columns + 1) for _ in range(rng.integers(1, 9))]

    return [client() for _ in range(60)]


@pytest.fixture(scope="module")
def store(clients, tmp_path_factory):
    """Many parts of many blocks, so that clients straddle blocks."""
    folder = tmp_path_factory.mktemp("shards")
    lines = [
        json.dumps({"user": f"{n:02}"} | {name: value.tolist() for name, value in record.items()})
        for n, records in enumerate(clients)
        for record in records
    ]
    (folder / "t.jsonl").write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sorting, "PART_BYTES", 8000)
        patch.setattr(blocks, "rows_per_block", lambda *_: 7)
        return partition(folder / "t.jsonl", folder / "store", DataOptions(client_column="user"))


def assert_same_column(found, expected):
    np.testing.assert_array_equal(found.values, expected.values, strict=True)
    np.testing.assert_array_equal(found.splits, expected.splits, strict=True)
    if expected.shapes is not None:
        assert_same_column(found.shapes, expected.shapes)


@pytest.mark.parametrize("batch_size", [None, 3])
@pytest.mark.parametrize("indices", [range(60), [3, 17, 18, 59], [40, 2, 40, 0], [5], []], ids=str)
def test_a_shard_equals_its_clients_packed_one_by_one(store, clients, indices, batch_size):
    batch = [] if batch_size is None else [None]
    client_type = rows_of(**{name: (np.int32, batch + shape) for name, shape in SHAPES.items()})
    shard = ShardReader(store, client_type, DataOptions(batch_size=batch_size)).read(indices)

    def elements(records, name):
        tensors = [record[name] for record in records]
        if batch_size is None:
            return tensors
        return [np.stack(tensors[n : n + batch_size]) for n in range(0, len(tensors), batch_size)]

    (sequences,) = shard.leaves
    assert list(shard.ids) == [f"{n:02}" for n in indices]
    lengths = [len(elements(clients[n], "scalar")) for n in indices]
    np.testing.assert_array_equal(sequences.offsets, splits_of(lengths), strict=True)
    for (name, leaf), found in zip(client_type.element.items(), sequences.columns, strict=True):
        tensors = [tensor for n in indices for tensor in elements(clients[n], name)]
        assert_same_column(found, Column.of(leaf, tensors))


def test_shards_are_bounded_and_cover_the_cohort_in_order(store):
    reader = ShardReader(store, rows_of(scalar=np.int32))
    shards = list(reader.shards(range(5, 55), shard_bytes=4000))
    assert [client for shard in shards for client in shard.ids] == [f"{n:02}" for n in range(5, 55)]
    sizes = [reader.store.byte_counts([int(client) for client in p.ids]).sum() for p in shards]
    assert len(shards) > 3
    assert max(sizes) < 4000 + reader.store.byte_counts().max()
    assert list(reader.shards([])) == []


def test_ids_can_be_indexed_and_sliced(store):
    ids = ShardReader(store, rows_of(scalar=np.int32)).read([9, 4, 30]).ids
    assert (ids[0], ids[-1], list(ids[1:])) == ("09", "30", ["04", "30"])


def test_rows_of_different_lengths_make_no_batch(load):
    batches = rows_of(v=(np.int32, [None, None]))
    with pytest.raises(errors.InputError, match=r"line 3: the rows of one batch.*padded_batch"):
        load("user;v\na;[1]\na;[1, 2]\n", batches, batch_size=2)
