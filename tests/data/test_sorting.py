"""Merging runs changes neither a store's rows nor its fingerprint, and the work stays linear."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfbackend.beam_pipelines.partition import partition
from tfbackend.data import sorting
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import read_context
from tfbackend.data.sorting import runs
from tfbackend.data.store import ClientStore

FILES, ROWS = 12, 2000


def write_tables(folder):
    """Files of two schemas, with nulls. The first are in order, and the rest share clients."""
    numbers = np.arange(FILES * ROWS)
    users = np.where(numbers < 7 * ROWS, 1000 + numbers // 37, numbers * 7919 % 300)
    ids = np.char.zfill(users.astype(str), 4)
    for file, n in enumerate(np.split(numbers, FILES)):
        columns = {
            "user": ids[n],
            "n": n,
            "x": pa.array(n if file % 3 == 1 else n / 8, mask=n % 11 == 0),
            "flag": pa.array(n % 5 > 0, mask=n % 17 == 0),
            "word": pa.array(["a" * (k % 9) for k in n], mask=n % 13 == 0),
            "v": pa.array([[k, None, k][: k % 4] for k in n], mask=n % 7 == 0),
        }
        pq.write_table(pa.table(columns), folder / f"{file}.parquet")
    return ids


@pytest.mark.parametrize(
    ("is_merged", "max_spooled", "runner"),
    [
        (False, 64, ["--runner=inline"]),
        (True, 2, ["--runner=inline"]),
        (True, 64, ["--runner=FnApiRunner", "--direct_runner_bundle_repeat=1"]),
    ],
)
def test_merged_runs_give_the_rows_and_the_fingerprint_of_unmerged_ones(
    tmp_path, monkeypatch, is_merged, max_spooled, runner
):
    ids = write_tables(tmp_path)
    monkeypatch.setattr(sorting, "PART_BYTES", 60_000)
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(sorting, "MAX_SPOOLED", max_spooled)
    if is_merged:
        monkeypatch.setattr(sorting, "_MIN_LOCAL_SHARES", 0)
        monkeypatch.setattr(runs, "_UNMERGED_LOCAL_RUNS", 0)
    tables, options = tmp_path / "*.parquet", DataOptions("user")
    store = ClientStore.open(partition(tables, tmp_path / "s", options, pipeline_options=runner))
    in_order = np.argsort(ids, kind="stable")
    np.testing.assert_array_equal(store.rows(range(len(store)))["n"], in_order)
    assert store.fingerprint.startswith("d68a24a0fb81b856")


@pytest.mark.parametrize("count", [1, 2, 16, 160, 640, 16_384])
def test_shares_cover_their_items_with_a_few_pieces_for_each(count):
    shares = sorting.shares(range(count), "s3://bucket/store")
    assert [item for share in shares for item in share] == list(range(count))
    assert len(shares) ** 2 <= 5 * count
    assert max(map(len, shares)) <= sorting.MAX_SPOOLED
