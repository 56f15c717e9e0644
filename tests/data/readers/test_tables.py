import bz2
import gzip
import io
import lzma

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.clients import read_tables, rows_of
from tfbackend import errors

N = rows_of(n=np.int32)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "Données [new]"
    (folder / "later").mkdir(parents=True)
    (folder / "day2.csv").write_text("user,n\na,2\n")
    (folder / "day10.CSV").write_text("N;more;User\n10;x;a\n")
    (folder / "later" / "day11.jsonl").write_text('{"user": "a", "n": 11}\n')
    (folder / "README.md").write_text("Not a table")
    (folder / "_SUCCESS").write_text("")
    (folder / "._day2.csv").write_bytes(b"\0\5")
    return folder


def test_a_folder_gives_its_tables_in_counting_order(folder, tmp_path, caplog):
    assert read_tables(folder, tmp_path / "store", N) == {"a": [(2,), (10,), (11,)]}
    assert "skipped 'README.md'" in caplog.text


def test_a_glob_works_in_a_folder_with_brackets(folder, tmp_path):
    assert read_tables(folder / "day*", tmp_path / "store", N) == {"a": [(2,), (10,)]}


def test_files_are_read_once_and_in_the_order_given(folder, tmp_path):
    tables = [folder / "day10.CSV", folder / "day*"]
    assert read_tables(tables, tmp_path / "store", N) == {"a": [(10,), (2,)]}


def test_a_link_to_a_table_that_is_read_adds_nothing(folder, tmp_path):
    (tmp_path / "again").symlink_to(folder)
    for link in (tmp_path / "latest.csv", folder / "latest.csv"):
        link.symlink_to(folder / "day2.csv")
    tables = [tmp_path / "latest.csv", folder, tmp_path / "again"]
    assert read_tables(tables, tmp_path / "store", N) == {"a": [(2,), (10,), (11,)]}


def test_tables_that_a_cache_keeps_as_one_file_all_count(tmp_path):
    (tmp_path / "blob").write_text("n\n1\n")
    for user in "ab":
        (tmp_path / f"data/user={user}").mkdir(parents=True)
        (tmp_path / f"data/user={user}/part.csv").symlink_to(tmp_path / "blob")
    assert read_tables(tmp_path / "data", tmp_path / "store", N) == {"a": [(1,)], "b": [(1,)]}


def test_a_column_that_one_file_lacks_is_empty_there(folder, tmp_path):
    with pytest.raises(errors.InputError, match=r"day2\.csv, line 2, column 'more'"):
        read_tables(folder, tmp_path / "store", rows_of(more=np.str_))


@pytest.mark.parametrize("name", ["missing.csv", "*.tsv"])
def test_a_path_that_matches_nothing_is_refused(tmp_path, name):
    with pytest.raises(errors.InputError, match="There is no file or folder"):
        read_tables(tmp_path / name, tmp_path / "store", N)


@pytest.mark.parametrize("codec", [gzip, bz2])
def test_joined_and_padded_archives_are_read_whole(load, codec):
    contents = codec.compress(b"user,n\na,1\n") + codec.compress(b"a,2\n") + bytes(512)
    assert load(contents, N) == {"a": [(1,), (2,)]}


@pytest.mark.parametrize("level", [1, 5, 9])
def test_bzip2_of_any_level_is_read(load, level):
    assert load(bz2.compress(b"user,n\na,1\n", level), N) == {"a": [(1,)]}


def test_a_folders_copies_and_descriptions_are_not_read_as_more_rows(tmp_path, caplog):
    folder = tmp_path / "set"
    folder.mkdir()
    (folder / "a.csv").write_text("user,n\na,1\n")
    pd.DataFrame({"user": ["a"], "n": [1]}).to_excel(folder / "a.xlsx")
    pd.DataFrame({"user": ["b"], "n": [2]}).to_feather(folder / "b.feather")
    (folder / "about.json").write_text('{"rows": 2}')
    assert read_tables(folder, tmp_path / "store", N) == {"a": [(1,)], "b": [(2,)]}
    assert "skipped 'a.xlsx', 'about.json'" in caplog.text


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_a_truncated_archive_is_refused(load, codec):
    with pytest.raises(errors.InputError, match="cannot be read"):
        load(codec.compress(b"user,n\na,1\n")[:-4], N)


def test_a_compressed_parquet_file_is_read(load):
    table = io.BytesIO()
    pq.write_table(pa.table({"user": ["a"], "n": [1]}), table)
    assert load(gzip.compress(table.getvalue()), N, name="t.parquet.gz") == {"a": [(1,)]}


@pytest.mark.parametrize(
    ("value", "client"),
    [("a%2Fb", "a/b"), ("100%", "100%"), ("", "none"), ("__HIVE_DEFAULT_PARTITION__", "none")],
)
def test_a_hive_folders_value_is_unescaped_or_empty(tmp_path, value, client):
    folder = tmp_path / "set" / f"user={value}"
    folder.mkdir(parents=True)
    (folder / "part.csv").write_text("n\n1\n")
    found = read_tables(folder.parent, tmp_path / "store", N, fill_empty="user=none")
    assert found == {client: [(1,)]}
