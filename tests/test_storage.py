import subprocess
import sys

import pytest

from tests.bucket import Bucket
from tfbackend import errors, storage


@pytest.fixture(params=["local", "bucket"])
def root(request, tmp_path):
    folder = str(tmp_path) if request.param == "local" else Bucket.new_folder()
    folder = storage.join(folder, "runs [1]")
    for name in ("a/x.gz", "a/deep/y.csv", "ab.csv"):
        storage.write_bytes(storage.join(folder, name), name.encode())
    return folder


def test_files_and_folders_look_the_same_everywhere(root):
    folder, file = storage.join(root, "a"), storage.join(root, "a", "x.gz")
    assert storage.read_bytes(file) == b"a/x.gz"
    assert (storage.is_file(file), storage.is_folder(file), storage.size(file)) == (True, False, 6)
    assert (storage.is_file(folder), storage.is_folder(folder)) == (False, True)
    assert storage.exists(folder)
    assert storage.list_names(root) == ["a", "ab.csv"]
    assert storage.file_sizes(folder) == {"deep/y.csv": 12, "x.gz": 6}


def test_a_missing_path_is_empty_or_not_found(root):
    missing = storage.join(root, "nothing")
    assert (storage.exists(missing), storage.list_names(missing)) == (False, [])
    storage.delete(missing)
    with pytest.raises(FileNotFoundError):
        storage.read_bytes(missing)


def test_deleting_a_folder_spares_names_that_begin_like_it(root):
    storage.delete(storage.join(root, "a"))
    assert storage.file_sizes(root) == {"ab.csv": 6}


def test_a_star_stays_within_one_name(root):
    pattern = root.replace("[1]", "???")
    assert storage.match(f"{pattern}/*.csv") == [storage.join(root, "ab.csv")]
    assert storage.match(f"{pattern}/a/**/*.csv") == [storage.join(root, "a", "deep", "y.csv")]


def test_a_failed_write_leaves_no_part_of_itself(root):
    before = storage.file_sizes(root)
    with pytest.raises(ZeroDivisionError), storage.open_write(storage.join(root, "new")) as stream:
        stream.write(b"half")
        stream.write(bytes(1 // 0))
    assert storage.file_sizes(root) == before


def test_an_unknown_scheme_is_bad_input():
    with pytest.raises(errors.InputError, match="no filesystem for nowhere://x"):
        storage.exists("nowhere://x")


def test_local_paths_import_no_beam(tmp_path):
    code = (
        "import sys; from tfbackend import storage; storage.write_bytes('a/b', b''); "
        "storage.delete('a'); sys.exit('apache_beam' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=60)
