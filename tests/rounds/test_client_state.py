"""The files that hold the clients' state, against a dict."""

import math
import random

import ml_dtypes
import numpy as np
import pytest

import tfbackend as tff
from tfbackend import errors, storage
from tfbackend.graphs.columns import Column
from tfbackend.rounds.client_state import snapshot as snapshots, value_files
from tfbackend.rounds.client_state.records import Codec
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.client_state.sweeping import Sweeper


def read(snapshot, ids):
    records = [record for batch in snapshot.read(ids) for record in batch]
    return {key: bytes(value) for key, value in zip(ids, records, strict=True) if value is not None}


def updated(snapshot, number, *tasks):
    written = [value_files.write(snapshot.folder, number, [*t], [*t.values()]) for t in tasks if t]
    return snapshot.updated(number, written)


def test_records_hold_every_kind_of_leaf():
    cases = [
        (tff.TensorType(np.bool_), [True, False]),
        (tff.TensorType(ml_dtypes.bfloat16, [2]), [[1, -0.0], [np.inf, 2.5]]),
        (tff.TensorType(np.complex64), [1j, 2]),
        (tff.TensorType(np.float64, [0, 3]), [np.zeros((0, 3))] * 2),
        (tff.TensorType(np.int8, [None, 2]), [np.zeros((0, 2)), [[1, 2], [3, 4]]]),
        (tff.TensorType(np.float32, None), [5, [[[6], [7]]]]),
        (tff.TensorType(np.str_), [b"", b"\xff\0"]),
        (tff.TensorType(np.str_, [2, None]), [[[b"a"], [b"\0"]], [[], []]]),
    ]
    tensors = [
        [np.array(value, object if leaf.dtype.kind in "US" else leaf.dtype) for value in values]
        for leaf, values in cases
    ]
    codec = Codec(tff.StructType([leaf for leaf, _ in cases]))
    records = codec.encode(
        [Column.of(leaf, t) for (leaf, _), t in zip(cases, tensors, strict=True)]
    )
    assert records[1] == codec.encode_one([values[1] for values in tensors])
    for column, values in zip(codec.decode(records[::-1]), tensors, strict=True):
        for found, expected in zip([column[1], column[0]], values, strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            assert repr(found.tolist()) == repr(expected.tolist())


@pytest.mark.parametrize("seed", range(4))
def test_any_history_reads_as_a_dict_in_bounded_space(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(snapshots, "_SMALL_FILE_BYTES", rng.choice([0, 500]))
    monkeypatch.setattr(snapshots, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(value_files, "_GAP_BYTES", 60)
    ids = ["", "é", "a\0", *map(str, range(300))]
    snapshot, sweeper, expected = Snapshot(str(tmp_path)), Sweeper(str(tmp_path)), {}
    for number in range(1, 60):
        cohort = rng.sample(ids, rng.choice([0, 1, 5, 5, 20, 20, 200]))
        new = [(key, rng.randbytes(rng.randrange(100))) for key in cohort]
        snapshot = updated(snapshot, number, dict(new[::2]), dict(new[1::2]))
        expected |= new
        sweeper.delete_before(number + 1, snapshot.indexes)
        assert read(snapshot, rng.sample(ids, len(ids))) == expected
        assert len(snapshot.indexes) <= math.log2(len(ids)) + 1
        stored = sum(size for name, size in storage.file_sizes(tmp_path).items() if ".bin" in name)
        assert stored <= 4 * sum(map(len, expected.values())) + 100
    assert snapshot.client_ids() == sorted(expected)
    copy = snapshot.copied_to(str(tmp_path / "copy"))
    Sweeper(copy.folder).delete_after(0)
    assert read(copy, ids) == expected


def test_a_round_writes_no_more_bytes_for_a_larger_population(tmp_path):
    def traffic(population):
        everyone = dict.fromkeys(map(str, range(population)), bytes(100))
        snapshot = updated(Snapshot(str(tmp_path / str(population))), 1, everyone)
        for number in range(2, 12):
            cohort = random.Random(number).sample(sorted(everyone), 20)
            assert len(read(snapshot, cohort)) == 20
            snapshot = updated(snapshot, number, dict.fromkeys(cohort, bytes(100)))
        sizes = storage.file_sizes(snapshot.folder)
        return sum(size for name, size in sizes.items() if value_files.round_of(name) > 1)

    assert traffic(20_000) <= 1.1 * traffic(1_000)


def test_large_files_are_not_copied_while_most_of_them_is_in_use(tmp_path):
    snapshot = Snapshot(str(tmp_path))
    for number in range(1, 9):
        snapshot = updated(snapshot, number, {str(number): bytes(1 << 20)})
    assert len(list(tmp_path.glob("*.bin"))) == 8 and len(snapshot.indexes) < 4


@pytest.mark.parametrize("suffix", [".bin", ".arrow"])
def test_any_damaged_byte_is_named(tmp_path, suffix):
    snapshot = updated(Snapshot(str(tmp_path)), 1, {"a": b"123", "b": b"45"})
    [path] = tmp_path.glob(f"*{suffix}")
    data = path.read_bytes()
    flips = [data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :] for n in range(0, len(data), 2)]
    for spoilt in [*flips[:: len(flips) // 20 + 1], data[:-1], b""]:
        path.write_bytes(spoilt)
        with pytest.raises(errors.DamageError, match=f"{path.name} is damaged"):
            read(snapshot, ["a", "b"])
