import gzip

import numpy as np
import pytest

from tests.data.clients import read_tables, rows_of
from tfbackend import errors
from tfbackend.data.options import DataOptions


def read(folder, files, tables):
    for name, contents in files.items():
        (folder / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "set" / name).write_bytes(contents)
    by_file = {"client_column": None, "client_from_file": True}
    return read_tables(folder / "set" / tables, folder / "store", rows_of(n=np.int32), **by_file)


def test_the_id_is_the_name_without_its_extensions(tmp_path):
    ids = {
        "007.csv": "007",
        "ann.lee.CSV": "ann.lee",
        "bob.tsv.gz": "bob",
        "cy.gz": "cy",
        "10.0.0.7": "10.0.0.7",
        "processed.va.data": "processed.va",
        "Zoe\u0308.txt": "Zoë",
    }
    files = {name: b"n\n%d\n" % n for n, name in enumerate(ids)}
    files |= {name: gzip.compress(files[name]) for name in files if name.endswith(".gz")}
    assert read(tmp_path, files, "*") == {client: [(n,)] for n, client in enumerate(ids.values())}


def test_a_folder_may_mix_formats_and_subfolders(tmp_path):
    files = {"x/ann.csv": b"n\n1\n2\n", "y/bob.jsonl": b'{"n": 3}', "cy.csv": b"n\n"}
    assert read(tmp_path, files, "") == {"ann": [(1,), (2,)], "bob": [(3,)]}


@pytest.mark.parametrize("other", ["b/data.csv", "a/data.tsv"])
def test_two_files_with_one_name_are_not_made_one_client(tmp_path, other):
    with pytest.raises(errors.InputError, match=r"gives both .* the id 'data'"):
        read(tmp_path, {"a/data.csv": b"n\n1\n", other: b"n\n2\n"}, "")


@pytest.mark.parametrize("other", [{"client_column": "user"}, {"split": "iid", "num_clients": 2}])
def test_clients_come_from_one_place(other):
    with pytest.raises(errors.InputError, match="or --client_from_file, not both"):
        DataOptions(client_from_file=True, **other)
