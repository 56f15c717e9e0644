import asyncio
import csv
import logging

import numpy as np
import pytest

import tfbackend as tff

CSV = tff.program.CSVFileReleaseManager


def release(manager, value, key):
    asyncio.run(manager.release(value, key=key))


def rows(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_memory_and_logging(caplog):
    memory = tff.program.MemoryReleaseManager()
    for key, value in [(2, "a"), (1, "b"), (2, "c")]:
        release(memory, value, key)
    values = memory.values()
    memory.remove_all()
    assert list(values.items()) == [(2, "c"), (1, "b")]
    assert not memory.values()
    with caplog.at_level(logging.INFO, logger="absl"):
        release(tff.program.LoggingReleaseManager(), {"loss": "100%s"}, 3)
    assert "key 3: {'loss': '100%s'}" in caplog.text


@pytest.mark.parametrize("mode", tff.program.CSVSaveMode)
def test_columns_grow_and_a_repeated_round_replaces_its_successors(tmp_path, mode):
    path = tmp_path / "new" / "metrics.csv"
    manager = CSV(path, mode)
    release(manager, {"train": {"loss": np.float32(0.5)}, "empty": ()}, 1)
    release(manager, {"train": {"loss": -1}, "pair": (np.array([1, 2]), None)}, 2)
    release(manager, {"train": {"loss": 3}}, 3)
    release(manager, {"train": {"loss": 4}}, 4)
    release(CSV(path, mode), {"train": {"loss": 30}}, 3)
    assert rows(path) == [
        ["key", "train/loss", "pair/0", "pair/1"],
        ["1", "0.5", "", ""],
        ["2", "-1", "[1, 2]", ""],
        ["3", "30", "", ""],
    ]


def test_text_stays_text_also_after_a_rewrite(tmp_path):
    path = tmp_path / "metrics.csv"
    texts = ["=1+1", b"@SUM(A1)", " +1", "\tx", "-2", 'é,"\n', b"\xff"]
    release(CSV(path), {"=name": texts}, 1)
    release(CSV(path), {"=name": ["plain"]}, 2)
    header, first, second = rows(path)
    assert header == ["key", *(f"'=name/{n}" for n in range(7))]
    assert first == ["1", "'=1+1", "'@SUM(A1)", "' +1", "'\tx", "'-2", 'é,"\n', "\\xff"]
    assert second[:2] == ["2", "plain"]


def test_a_file_with_a_large_cell_or_an_open_last_line_is_continued(tmp_path):
    path = tmp_path / "metrics.csv"
    path.write_text("\ufeffkey,a\n1," + "x" * 200_000, encoding="utf-8")
    release(CSV(path), {"a": 5}, 2)
    assert path.read_text().splitlines() == ["key,a", "1," + "x" * 200_000, "2,5"]


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b"round,a\n1,2\n", tff.program.CSVKeyFieldnameNotFoundError),
        (b"key,a\nfirst,2\n", ValueError),
        (b"key,a\n1,2,3\n", ValueError),
        (b"key,\xe9\n", ValueError),
    ],
)
def test_another_file_is_refused_and_left_alone(tmp_path, content, error):
    path = tmp_path / "other.csv"
    path.write_bytes(content)
    with pytest.raises(error, match="another file"):
        CSV(path)
    assert path.read_bytes() == content


def test_two_values_cannot_share_a_column(tmp_path):
    with pytest.raises(ValueError, match="'key'"):
        release(CSV(tmp_path / "metrics.csv"), {"key": 1}, 1)
