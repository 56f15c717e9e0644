import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.data import discovery
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import arrow_batches, read_context, tables

ROWS = rows_of(n=np.int64, kind=np.str_, v=(np.float32, [2]))
FRAME = pd.DataFrame(
    {
        "user": ["007", "b", "007"],
        "n": [2**60 + 1, 2, 3],
        "kind": pd.Categorical(["x", " y", "x"]),
        "v": [[1.0, 2.0], [3.0, 4.0], [5.0, 6.5]],
    },
    index=[5, 1, 9],
)
CLIENTS = {"007": [(2**60 + 1, "x", [1, 2]), (3, "x", [5, 6.5])], "b": [(2, " y", [3, 4])]}


def saved(new_writer, table=None, compression=None):
    table, sink = table or pa.Table.from_pandas(FRAME), io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new_writer(sink, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=2)
    return sink.getvalue()


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_feather_keeps_its_values(load, new_writer, compression):
    assert load(saved(new_writer, compression=compression), ROWS, name="table") == CLIENTS


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (saved(pa.ipc.new_file)[:-20], "cannot be read"),
        (saved(pa.ipc.new_stream)[:-20], "cannot be read"),
        (saved(pa.ipc.new_stream) * 2, "more follows"),
        (saved(pa.ipc.new_file).replace(b"007b", b"00\xffb"), "cannot be read"),
        (saved(pa.ipc.new_file, pa.table({"user": [1] * 3, "n": [1, 2, None]})), "row 3, column"),
        (saved(pa.ipc.new_file).replace(b"kind\0", b"k\xffnd\0"), "cannot be read"),
        (b"FEA1\0\0\0\0", "first version of Feather"),
    ],
    ids=[
        "cut file",
        "cut stream",
        "two streams",
        "bad text",
        "empty cell",
        "bad name",
        "version 1",
    ],
)
def test_a_fault_in_feather_is_refused(load, contents, message):
    with pytest.raises(errors.InputError, match=message):
        load(contents, rows_of(n=np.int64), name="t.feather")


@pytest.mark.parametrize("layout", ["row groups", "one row group", "dictionary", "feather"])
def test_small_first_rows_do_not_make_large_chunks(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(arrow_batches, "PIECE_ROWS", 24)
    texts = [""] * 16 + [str(n * (layout != "dictionary")).ljust(1000) for n in range(300)]
    table, path = pa.table({"text": texts}), tmp_path / "table"
    if layout == "feather":
        path.write_bytes(saved(pa.ipc.new_file, table))
    else:
        pq.write_table(table, path, row_group_size=16 if layout == "row groups" else None)
    (file,) = discovery.find([path], [])
    chunks = list(tables.read(read_context.ReadContext(file, DataOptions())))
    assert max(chunk.rows.nbytes for chunk in chunks) < 50_000
    assert [text for chunk in chunks for text in chunk.rows["text"].to_pylist()] == texts
    assert np.concatenate([chunk.numbers for chunk in chunks]).tolist() == list(range(1, 317))
