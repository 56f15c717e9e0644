import datetime
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.clients import read_tables, rows_of
from tfbackend.data import description, discovery
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import arrow_batches, read_context, tables

TIMES = [
    datetime.datetime(2024, 1, 2, 3, 4, 5, 6),
    datetime.datetime(1960, 5, 5, 12, 0, 0, 5),
    datetime.datetime(9999, 12, 31, 23, 59, 59, 999999),
    datetime.datetime(2300, 1, 1, 1),
    datetime.datetime(1, 1, 1, 12),
]
SPELLED = [f"{time.isoformat(' ', 'microseconds')}000" for time in TIMES]
AT = rows_of(at=np.str_)


def save(path, times, **options):
    columns = {
        "user": ["a"] * len(times),
        "at": times,
        "span": [{"ends": [time, time]} for time in times],
        "events": [[{"at": time, "n": 1}] for time in times],
        "by_name": pa.array([[("k", t)] for t in times], pa.map_(pa.string(), pa.timestamp("us"))),
    }
    pq.write_table(pa.table(columns), path, use_deprecated_int96_timestamps=True, **options)
    return path


def rewrite(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def test_every_year_is_read_as_written_at_any_depth(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow_batches, "MAX_ROWS", 2)
    monkeypatch.setattr(arrow_batches, "PIECE_ROWS", 3)
    files = [
        save(tmp_path / "1.parquet", TIMES[:2]),
        save(tmp_path / "2.parquet", TIMES, row_group_size=4),
    ]
    client_type = rows_of(at=np.str_, **{"span.ends": (np.str_, [2])})
    found = read_tables(files, tmp_path / "store", client_type)
    assert found == {"a": [(text, [text, text]) for text in SPELLED[:2] + SPELLED]}


def test_rows_that_are_written_out_again_keep_their_times_and_gaps(tmp_path):
    (file,) = discovery.find([save(tmp_path / "t.parquet", [None, TIMES[2]])], [])
    (chunk,) = tables.read(read_context.ReadContext(file, DataOptions(), as_given=True))
    assert chunk.rows.select(["at", "events", "by_name"]).to_pylist() == [
        {"at": text, "events": [{"at": text, "n": 1}], "by_name": [("k", text)]}
        for text in (None, SPELLED[2])
    ]


def test_times_that_fit_stay_nanoseconds(tmp_path):
    """A store's fingerprint holds its columns' types."""
    read_tables(save(tmp_path / "t.parquet", TIMES[:2]), tmp_path / "store", AT)
    assert description.describe(tmp_path / "store")["columns"]["at"] == "timestamp[ns]"


@pytest.mark.parametrize(
    ("writer", "nanoseconds", "day", "spelled"),
    [
        (b"parquet-mr ", 86_399_999_999_999, 5_373_484, "9999-12-31 23:59:59.999999999"),
        # As pyarrow 21 writes them, counting back from the next midnight.
        (b"parquet-cpp", -43_199_999_995_000, 2_437_061, SPELLED[1]),
        (b"parquet-cpp", -43_200_000_000_000, 1_721_427, SPELLED[4]),
    ],
)
def test_other_writers_encodings_are_read(tmp_path, writer, nanoseconds, day, spelled):
    path = save(tmp_path / "t.parquet", TIMES[3:4], compression=None)
    rewrite(path, struct.pack("<qi", 3600 * 10**9, 2_561_118), struct.pack("<qi", nanoseconds, day))
    rewrite(path, b"parquet-cpp", writer)
    assert read_tables(path, tmp_path / "store", AT) == {"a": [(spelled,)]}
