"""What killed and simultaneous writers leave behind."""

import concurrent.futures
import os
import pathlib
import re
import subprocess
import sys
import tempfile

import pytest

from tfbackend import storage
from tfbackend.folders import FolderKind
from tfbackend.formats import Format

KIND = FolderKind(Format("thing", version=1), re.compile("marker|seal|parts/.*"), "marker", "seal")


def fill(draft, part):
    for name in ("marker", "seal", f"parts/{part}"):
        storage.write_bytes(storage.join(draft, name), f'"thing" {part}'.encode())


def write(path, part):
    with KIND.writing(path) as draft:
        fill(draft, part)


def everything_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def die_inside(manager):
    code = f"import os\nfrom tfbackend import drafts, storage\nwith {manager}: os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 9


@pytest.mark.parametrize("neighbours", [0, 300])
def test_writing_a_file_again_removes_what_a_killed_write_left(tmp_path, neighbours):
    kept = [".report.html.mine.partial", *map(str, range(neighbours))]
    for name in kept:
        (tmp_path / name).touch()
    die_inside(f"storage.open_write({str(tmp_path / 'report.html')!r})")
    assert len(os.listdir(tmp_path)) == len(kept) + 1
    storage.write_bytes(tmp_path / "report.html", b"whole")
    assert everything_in(tmp_path) == sorted([*kept, "report.html"])


def test_a_live_writer_keeps_its_draft_of_a_file(tmp_path):
    with storage.open_write(tmp_path / "state") as stream:
        stream.write(b"slow")
        storage.write_bytes(tmp_path / "state", b"quick")
    assert (os.listdir(tmp_path), (tmp_path / "state").read_bytes()) == (["state"], b"slow")


def test_many_writers_of_one_file_all_succeed(tmp_path):
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: storage.write_bytes(tmp_path / "state", b"x"), range(400)))
    assert os.listdir(tmp_path) == ["state"]


@pytest.mark.parametrize("is_local", [True, False])
def test_writing_a_folder_again_removes_what_a_killed_write_left(
    tmp_path, monkeypatch, is_local, s3
):
    path = tmp_path if is_local else s3.new_folder()
    if not is_local:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    die_inside(f"drafts.folder_in({str(tmp_path)!r})")
    (left,) = tmp_path.iterdir()
    fill(left, "killed")
    write(path, "new")
    assert not left.exists()
    assert list(storage.file_sizes(path)) == ["marker", "parts/new", "seal"]


def test_a_live_writer_keeps_its_draft_of_a_folder(tmp_path):
    with KIND.writing(tmp_path) as draft:
        fill(draft, "slow")
        write(tmp_path, "quick")
    assert everything_in(tmp_path) == ["marker", "parts", "parts/slow", "seal"]
    assert (tmp_path / "seal").read_text() == '"thing" slow'


def test_a_writer_that_fails_removes_its_new_folder_unless_another_has_filled_it(tmp_path):
    path = tmp_path / "new"
    with pytest.raises(KeyError), KIND.writing(path) as draft:
        pathlib.Path(draft, "marker").touch()
        raise KeyError
    assert not path.exists()
    with pytest.raises(KeyError), KIND.writing(path):
        write(path, "other")
        raise KeyError
    assert everything_in(path) == ["marker", "parts", "parts/other", "seal"]
