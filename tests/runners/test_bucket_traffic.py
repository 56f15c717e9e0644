"""What partitioning and rounds ask of a bucket, counted at the server."""

import collections
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfbackend as tff
from beam_pipelines import DataOptions, partition, run_rounds
from tfbackend import storage
from tfbackend.data import sorting
from tfbackend.data.store import ClientStore
from tfbackend.rounds.client_state import value_files
from tfbackend.rounds.client_state.snapshot import Snapshot

BY_USER = DataOptions(client_column="user")
INLINE = ["--runner=inline"]
ROWS = tff.SequenceType(collections.OrderedDict(x=tff.TensorType(np.float32, [248])))


def parquet(**columns):
    stream = io.BytesIO()
    pq.write_table(pa.table(columns), stream, compression="none", use_dictionary=False)
    return stream.getvalue()


def store_of(folder, tmp_path, users, **columns):
    (tmp_path / "t.parquet").write_bytes(parquet(user=users, **columns))
    return partition(tmp_path / "t.parquet", folder, BY_USER, pipeline_options=INLINE)


def test_a_round_downloads_about_what_its_cohort_holds(s3, tmp_path):
    users = np.arange(150_000) % 5000  # Each has 30 rows of 1 kB.
    x = pa.FixedSizeListArray.from_arrays(np.ones(248 * len(users), np.float32), 248)
    folder = s3.new_folder()
    store = store_of(f"{folder}/store", tmp_path, users, x=x)
    sizes = storage.file_sizes(store)
    index = sum(size for name, size in sizes.items() if "/part-" not in name)
    assert sum(sizes.values()) > 150e6

    @tff.tensorflow.computation(ROWS)
    def total(rows):
        return rows.reduce(0.0, lambda so_far, row: so_far + row["x"][-1])

    @tff.federated_computation(tff.FederatedType(ROWS, tff.CLIENTS))
    def count_rows(clients):
        return tff.federated_sum(tff.federated_map(total, clients))

    with s3.counting() as traffic:
        options = {"clients_per_round": 10, "pipeline_options": INLINE}
        run = run_rounds(count_rows, store, 1, f"{folder}/run", **options)
    assert run.output(1) == 300
    assert traffic.downloaded < 3 * 300_000 + index


@pytest.mark.parametrize(
    ("columns", "sizes"),
    [
        (3, np.full(2000, 50)),
        (200, np.full(200, 37)),
        (3, np.random.default_rng(0).lognormal(5, 2, 500).astype(int) + 1),
    ],
    ids=["small", "wide", "skewed"],
)
def test_other_clients_download_about_what_they_hold(s3, tmp_path, columns, sizes):
    users = np.repeat([f"{n:04}" for n in range(len(sizes))], sizes)
    cells = {f"c{n}": np.arange(len(users), dtype=np.float32) for n in range(columns)}
    store = ClientStore.open(store_of(s3.new_folder(), tmp_path, users, **cells))
    cohort = np.arange(10) * len(sizes) // 10
    with s3.counting() as traffic:
        rows = store.rows(cohort)
    expected = np.flatnonzero(np.isin(users.astype(int), cohort))
    np.testing.assert_array_equal(rows["c0"], expected)
    assert traffic.downloaded < 3 * rows.nbytes


def test_the_state_at_the_clients_is_read_by_exact_ranges(s3):
    rng, folder = np.random.default_rng(0), s3.new_folder()
    records = {str(n): rng.bytes(4000) for n in range(1000)}
    written = value_files.write(folder, 1, list(records), list(records.values()))
    snapshot = Snapshot(folder).updated(1, [written])
    assert len(snapshot.client_ids()) == 1000  # The index is read once.
    few, many = list(records)[:30:3], list(records)[::2]
    with s3.counting() as traffic:
        assert list(snapshot.read(few)) == [[records[client] for client in few]]
    assert traffic.downloaded < 1.3 * 4000 * len(few)
    with s3.counting() as traffic:
        assert list(snapshot.read(many)) == [[records[client] for client in many]]
    assert traffic.requests < len(many) / 3


@pytest.mark.parametrize(
    ("tables", "rows", "part_bytes"),
    [(10, 20, sorting.PART_BYTES), (5, 1000, 1 << 19)],
    ids=["small tables", "many runs and parts"],
)
def test_ten_times_the_tables_cost_at_most_twelve_times(s3, monkeypatch, tables, rows, part_bytes):
    monkeypatch.setattr(sorting, "PART_BYTES", part_bytes)

    def traffic_of(count):
        rng, folder = np.random.default_rng(0), s3.new_folder()
        users = rng.integers(0, 20 * count, (count, rows))
        x = pa.FixedSizeListArray.from_arrays(np.zeros(60 * rows), 60)
        for n in range(count):
            table = parquet(user=users[n], n=n * rows + np.arange(rows), x=x)
            storage.write_bytes(f"{folder}/in/{n}.parquet", table)
        with s3.counting() as traffic:
            partition(f"{folder}/in/*", f"{folder}/store", BY_USER, pipeline_options=INLINE)
        store = ClientStore.open(f"{folder}/store")
        in_order = np.argsort(users.ravel().astype(str), kind="stable")
        np.testing.assert_array_equal(store.rows(range(len(store)), ["n"])["n"], in_order)
        return traffic

    few, many = traffic_of(tables), traffic_of(10 * tables)
    assert many.requests <= 12 * few.requests
    assert many.downloaded <= 12 * few.downloaded
    assert many.uploaded <= 12 * few.uploaded
