import pytest

from tfbackend import errors, storage
from tfbackend.data import discovery

LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Hudi": ".hoodie/hoodie.properties",
    "Iceberg": "metadata/00000-1f3c.metadata.json",
}


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path, s3):
    return str(tmp_path) if request.param == "disk" else s3.new_folder()


def write(folder, *names):
    for name in names:
        storage.write_bytes(f"{folder}/{name}", b"rows")


def found(*patterns):
    return [storage.basename(file.path) for file in discovery.find(patterns, [])]


@pytest.mark.parametrize("kind", LOGS)
def test_a_table_with_a_log_is_refused_however_it_is_named(folder, kind):
    write(f"{folder}/lake/t", LOGS[kind], "data/day=1/a.parquet")
    write(folder, "plain/b.parquet")
    for pattern in ("", "/lake/t", "/lake/t/data/day=1", "/lake/t/data/*/*", "/**/*.parquet"):
        with pytest.raises(errors.InputError, match=f"lake/t is an? {kind} table"):
            found(folder + pattern)
    assert found(f"{folder}/*/b.parquet") == found(f"{folder}/plain") == ["b.parquet"]
    assert found(f"{folder}/lake/t/data/day=1/a.parquet") == ["a.parquet"]


def test_a_folder_named_metadata_makes_no_table_of_its_parent(folder):
    write(folder, "a.parquet", "metadata/columns.json")
    assert found(folder) == ["a.parquet"]


def test_two_stars_include_the_top_folder_and_brackets_may_be_a_name(folder):
    write(f"{folder}/new [1]", "a.csv", "deep/er/b.csv")
    assert found(f"{folder}/new [1]/**/*.csv") == ["a.csv", "b.csv"]


def test_a_glob_costs_no_request_for_each_file_or_folder(s3):
    folder = s3.new_folder()
    write(folder, *(f"day={day}/part.csv" for day in range(20)))
    with s3.counting() as traffic:
        files = discovery.find([f"{folder}/*/*.csv"], [])
    assert [file.size for file in files] == [4] * 20 and all(file.modified for file in files)
    assert traffic.requests < 10
