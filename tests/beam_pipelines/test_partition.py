import collections
import errno
import gzip
import io
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.clients import read_store, rows_of
from tfbackend import errors, storage
from tfbackend.beam_pipelines.partition import partition, prepare_store
from tfbackend.data import blocks, description, sorting
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import read_context
from tfbackend.data.store import ClientStore

BY_USER = DataOptions(client_column="user")
N = rows_of(n=np.int32)
INLINE, EMBEDDED = ["--runner=inline"], ["--runner=FnApiRunner"]


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few thousand rows into several tasks, runs, blocks and parts."""
    monkeypatch.setattr(sorting, "PART_BYTES", 4000)
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(blocks, "rows_per_block", lambda *_: 25)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("user,n,note\na,1,x\nb,2,y\na,3,z\n")
    return path


def write_interleaved(folder):
    """Tables of four formats in which rows count upwards. Gives each client's rows."""
    rng = random.Random(0)
    ids = ["007", "7", "NA", "null", "é", "big", "big", "big", *(f"u{n}" for n in range(30))]
    rows = [(rng.choice(ids), n) for n in range(2000)]
    parquet = io.BytesIO()
    pq.write_table(pa.table(list(zip(*rows[1500:], strict=True)), ["user", "n"]), parquet)
    files = {
        "1.csv": ("user,n\n" + "".join(f"{u},{n}\n" for u, n in rows[:500])).encode(),
        "2.tsv.gz": gzip.compress(
            ("N\tUSER\n" + "".join(f"{n}\t{u}\n" for u, n in rows[500:1000])).encode()
        ),
        "3.jsonl": "".join(f'{{"user": "{u}", "n": {n}}}\n' for u, n in rows[1000:1500]).encode(),
        "4.parquet": parquet.getvalue(),
    }
    for name, contents in files.items():
        storage.write_bytes(storage.join(folder, name), contents)
    expected = collections.defaultdict(list)
    for user, n in rows:
        expected[user].append((n,))
    return dict(sorted(expected.items()))


@pytest.mark.parametrize(
    "runner",
    [
        INLINE,
        None,
        [*EMBEDDED, "--direct_runner_bundle_repeat=1"],
        pytest.param(
            ["--direct_num_workers=2", "--direct_running_mode=multi_processing"],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["inline", "embedded", "retried", "processes"],
)
def test_interleaved_rows_keep_their_client_and_their_order(tmp_path, small_chunks, runner):
    expected = write_interleaved(tmp_path / "in")
    store = partition(tmp_path / "in", tmp_path / "store", BY_USER, pipeline_options=runner)
    assert list(read_store(store, N).items()) == list(expected.items())
    assert not any("scratch" in name for name in storage.file_sizes(store))


def test_the_fingerprint_follows_the_cells_and_not_the_runner(tmp_path, table):
    def fingerprint(runner=None):
        store = partition(table, tmp_path / "store", BY_USER, pipeline_options=runner)
        return ClientStore.open(store).fingerprint

    first = fingerprint()
    assert fingerprint(EMBEDDED) == first
    table.write_text("Title\n\nnote;user;n\ny;b;2\nx;a;1\nz;a;3\n")
    assert fingerprint() == first
    seen = {first}
    for changed in ("a,3,z\nb,2,y\na,1,x", "a,1,x\nc,2,y\na,3,z", "a,1,x\nb,2,y\na,4,z"):
        table.write_text(f"user,n,note\n{changed}\n")
        seen.add(fingerprint())
    assert len(seen) == 4


def test_tables_and_store_may_lie_in_a_bucket(small_chunks, s3):
    root = s3.new_folder()
    expected = write_interleaved(f"{root}/in")
    store = partition(f"{root}/in/*", f"{root}/store", BY_USER)
    assert read_store(store, N) == expected


@pytest.mark.parametrize("runner", [None, EMBEDDED])
def test_with_a_program_a_bad_cell_is_refused_and_nothing_is_left(tmp_path, table, runner):
    table.write_text('user,n,note\na,1,"two\nlines"\nb,many,y\n')
    with pytest.raises(errors.InputError, match=r"t\.csv, line 4, column 'n': 'many'"):
        partition(
            table, tmp_path / "new" / "store", BY_USER, client_type=N, pipeline_options=runner
        )
    assert os.listdir(tmp_path) == ["t.csv"]


def test_a_program_types_its_columns_and_leaves_the_others_text(tmp_path, table):
    store = partition(table, tmp_path / "store", BY_USER, client_type=N)
    assert description.describe(store)["columns"] == {"n": "int32", "note": "text"}


def test_typed_columns_make_a_vector(tmp_path, table):
    table.write_text("p2,user,p1\n2,a,1\n6,b,5\n4,a,3\n")
    vectors = rows_of(x=(np.float32, [2]))
    store = prepare_store(table, tmp_path / "s", vectors, DataOptions("user", columns="p*"))
    assert read_store(store, vectors, columns="p*") == {
        "a": [([1, 2],), ([3, 4],)],
        "b": [([5, 6],)],
    }


def test_a_folder_that_is_not_ours_is_never_replaced(tmp_path, table):
    with pytest.raises(errors.InputError, match=r"holds t\.csv, which is no part of a .* store"):
        partition(table, tmp_path, BY_USER)
    with pytest.raises(errors.InputError, match="is a file"):
        partition(table, table, BY_USER)
    (tmp_path / "store.json").write_text('{"opens": "9:00"}')
    with pytest.raises(errors.InputError, match="not tfbackend's"):
        partition(table, tmp_path, BY_USER)
    assert sorted(os.listdir(tmp_path)) == ["store.json", "t.csv"]


def test_a_full_disk_at_any_write_leaves_the_old_store_whole(tmp_path, table, monkeypatch):
    store = partition(table, tmp_path / "store", BY_USER)
    before = storage.file_sizes(store)
    table.write_text("user,n\nnew,9\n")
    open_write = storage.open_write

    def fail_after(writes):
        allowed = iter(range(writes))

        def failing(*args, **kwargs):
            if next(allowed, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return open_write(*args, **kwargs)

        monkeypatch.setattr(storage, "open_write", failing)

    for writes in range(11):
        fail_after(writes)
        with pytest.raises(errors.RunError, match="No space left"):
            partition(table, store, BY_USER)
        assert storage.file_sizes(store) == before
    fail_after(11)
    assert read_store(partition(table, store, BY_USER), N) == {"new": [(9,)]}
    assert len(os.listdir(store)) == 2


def test_what_a_killed_partitioning_left_is_cleared(tmp_path, table):
    storage.write_bytes(tmp_path / "store" / "rows-0123456789ab" / "part-00000.arrow", b"half")
    store = prepare_store(table, tmp_path / "store", N, BY_USER)
    assert read_store(store, N) == {"a": [(1,), (3,)], "b": [(2,)]}
    assert "rows-0123456789ab" not in os.listdir(store)


def test_a_runs_copy_is_written_once_and_other_data_is_refused(tmp_path, table):
    out = tmp_path / "data"
    files = list(storage.file_sizes(prepare_store(table, out, N, BY_USER)))
    prepare_store(table, out, N, BY_USER)
    moved = table.rename(tmp_path / "moved.csv")
    prepare_store(moved, out, N, BY_USER)
    moved.write_text("user,n\na,1\n")
    for other in (moved, {"a": {"n": [5]}}):
        with pytest.raises(errors.InputError, match="The data differs"):
            prepare_store(other, out, N, BY_USER)
    assert list(storage.file_sizes(out)) == files
    assert read_store(prepare_store(moved, out, N, BY_USER, replace=True), N) == {"a": [(1,)]}


def test_a_store_is_used_as_it_is(tmp_path, table):
    store = partition(table, tmp_path / "store", BY_USER)
    assert prepare_store(store, tmp_path / "unused", N, BY_USER) == store
    assert not (tmp_path / "unused").exists()
    with pytest.raises(errors.InputError, match="has its clients already"):
        prepare_store(store, tmp_path / "unused", N, DataOptions(client_column="note"))
