import numpy as np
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


def test_a_column_that_one_file_lacks_is_empty_there(folder, tmp_path):
    with pytest.raises(errors.InputError, match=r"day2\.csv, line 2, column 'more'"):
        read_tables(folder, tmp_path / "store", rows_of(more=np.str_))


@pytest.mark.parametrize("name", ["missing.csv", "*.tsv"])
def test_a_path_that_matches_nothing_is_refused(tmp_path, name):
    with pytest.raises(errors.InputError, match="There is no file or folder"):
        read_tables(tmp_path / name, tmp_path / "store", N)
