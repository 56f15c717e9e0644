"""Storage on disk and in S3. `tests/runners/test_buckets.py` runs these on more servers."""

import glob
import os
import pathlib
import random
import subprocess
import sys

import pytest

from tfbackend import errors, storage
from tfbackend.storage import downloads, retries, uploads

BYTES = random.Random(0).randbytes(3 << 20)


@pytest.fixture
def server(s3):
    return s3


@pytest.fixture(params=["disk", "bucket"])
def new_folder(request, tmp_path, server):
    return str(tmp_path / "new") if request.param == "disk" else server.new_folder()


@pytest.fixture
def root(new_folder):
    folder = storage.join(new_folder, "runs [1] 100%20+é#")
    for name in ("a/x.gz", "a/deep/y.csv", "ab.csv"):
        storage.write_bytes(storage.join(folder, name), name.encode())
    return folder


@pytest.fixture(autouse=True)
def no_earlier_outage(monkeypatch):
    monkeypatch.setattr(retries, "_outages", {})


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)


class TestAnywhere:
    def test_files_and_folders_look_the_same(self, root):
        folder, file = storage.join(root, "a"), storage.join(root, "a", "x.gz")
        assert storage.read_bytes(file) == b"a/x.gz"
        assert (storage.is_file(file), storage.is_folder(file)) == (True, False)
        assert (storage.is_file(folder), storage.is_folder(folder)) == (False, True)
        assert (storage.exists(folder), storage.size(file)) == (True, 6)
        assert storage.list_names(root) == ["a", "ab.csv"]
        assert storage.file_sizes(folder) == {"deep/y.csv": 12, "x.gz": 6}
        listed = storage.file_stats(folder)["x.gz"].modified
        assert listed == pytest.approx(storage.modified(file), abs=1)

    def test_an_empty_file_is_a_file(self, new_folder):
        storage.write_bytes(f"{new_folder}/lease", b"")
        assert storage.read_bytes(f"{new_folder}/lease") == b""
        assert storage.file_sizes(new_folder) == {"lease": 0}

    def test_a_missing_path_is_empty_or_not_found(self, root):
        missing = storage.join(root, "nothing")
        assert (storage.exists(missing), storage.list_names(missing)) == (False, [])
        storage.delete(missing)
        for read in (storage.read_bytes, storage.open_read, storage.size):
            with pytest.raises(FileNotFoundError, match="nothing"):
                read(missing)

    def test_deleting_a_folder_spares_names_that_begin_like_it(self, root):
        storage.delete(storage.join(root, "a"))
        assert storage.file_sizes(root) == {"ab.csv": 6}

    def test_deleting_takes_no_path_for_a_glob(self, new_folder):
        for name in ("lr[1]/a", "lr1/a", "lr*", "lr?"):
            storage.write_bytes(f"{new_folder}/{name}", b"")
        for name in ("lr[1]", "lr*"):
            storage.delete(f"{new_folder}/{name}")
        assert list(storage.file_sizes(new_folder)) == ["lr1/a", "lr?"]

    def test_a_failed_write_keeps_the_old_file(self, root):
        before = storage.file_sizes(root)
        for name in ("new", "ab.csv"):
            with pytest.raises(KeyboardInterrupt), storage.open_write(f"{root}/{name}") as stream:
                stream.write(b"half")
                raise KeyboardInterrupt
        assert storage.file_sizes(root) == before

    def test_a_draft_is_published_only_while_it_exists(self, root):
        draft, target = f"{root}/a/x.gz", f"{root}/ab.csv"
        storage.publish(draft, target)
        storage.write_bytes(draft, b"late")
        storage.delete(f"{root}/a")
        with pytest.raises(OSError):
            storage.publish(draft, target)
        assert storage.read_bytes(target) == b"a/x.gz"

    def test_a_stream_and_ranges_give_the_files_bytes(self, new_folder):
        storage.write_bytes(path := f"{new_folder}/file", BYTES)
        rng = random.Random(1)
        with storage.open_read(path) as stream:
            assert b"".join(iter(lambda: stream.read(50_000), b"")) == BYTES
            assert (stream.seek(-8, os.SEEK_END), stream.read()) == (len(BYTES) - 8, BYTES[-8:])
            for _ in range(20):
                start, size = stream.seek(rng.randrange(len(BYTES))), rng.randrange(400_000)
                assert stream.read(size) == BYTES[start : start + size]
        ranges = [(5, 10), (15, 0), (15, 7), (0, 3), (len(BYTES) - 2, 9), (len(BYTES) + 9, 1)]
        assert list(storage.read_ranges(path, ranges)) == [BYTES[a : a + n] for a, n in ranges]


class TestInABucket:
    def test_a_glob_matches_what_pythons_does(self, server, tmp_path):
        folder = server.new_folder()
        for name in ("a.csv", ".b.csv", "A.CSV", "d/c.csv", "d/e/f.csv", "d/.g/h.csv", "d1/i.txt"):
            for root in (folder, tmp_path):
                storage.write_bytes(f"{root}/{name}", b"")
        patterns = "* *.csv .* ** **/*.csv d/** d*/* */*/* **/e/* [a-b].* d?/* **.csv a.csv d"
        for pattern in patterns.split():
            found = glob.glob(pattern, root_dir=tmp_path, recursive=True)
            expected = sorted(f"{folder}/{n}" for n in found if (tmp_path / n).is_file())
            assert storage.match(f"{folder}/{pattern}") == expected, pattern

    def test_its_root_is_a_folder(self, server):
        root = server.new_bucket()
        storage.write_bytes(f"{root}/t.csv", b"1")
        for path in (root, f"{root}/"):
            assert (storage.is_folder(path), storage.is_file(path)) == (True, False)
            assert storage.file_sizes(path) == {"t.csv": 1}
        assert storage.match(f"{root}/*.csv") == [f"{root}/t.csv"]
        with pytest.raises(ValueError, match="whole bucket"):
            storage.delete(root)

    def test_a_file_that_waits_on_disk_is_sent_in_chunks(self, server, monkeypatch):
        monkeypatch.setattr(uploads, "_SPOOL_BYTES", 1 << 20)
        monkeypatch.setattr(uploads, "_CHUNK_BYTES", 7 << 20)
        storage.write_pieces(path := f"{server.new_folder()}/file", [BYTES] * 5)
        assert storage.read_bytes(path) == BYTES * 5

    def test_a_file_that_is_deleted_while_it_is_open_is_not_found(self, server):
        storage.write_bytes(path := f"{server.new_folder()}/file", BYTES)
        with storage.open_read(path) as stream:
            storage.delete(path)
            with pytest.raises(FileNotFoundError):
                stream.read(10)

    @pytest.mark.parametrize("size", [10, len(BYTES), 2 * len(BYTES)])
    def test_a_stream_never_mixes_two_versions(self, server, size):
        storage.write_bytes(path := f"{server.new_folder()}/file", BYTES)
        with storage.open_read(path) as stream:
            assert stream.read(10) == BYTES[:10]
            storage.write_bytes(path, bytes(size))
            with pytest.raises(OSError, match="was replaced"):
                stream.read()

    def test_a_stream_goes_on_if_the_same_bytes_are_written_again(self, server):
        storage.write_bytes(path := f"{server.new_folder()}/file", BYTES)
        with storage.open_read(path) as stream:
            head = stream.read(10)
            storage.write_bytes(path, BYTES)
            assert head + stream.read() == BYTES

    def test_a_file_that_is_replaced_as_it_is_read_whole_is_read_again(self, server, monkeypatch):
        storage.write_bytes(path := f"{server.new_folder()}/file", b"a longer, older version")
        fetch = downloads.Download.fetch

        def overtaken(*arguments):
            monkeypatch.undo()
            storage.write_bytes(path, b"new")
            return fetch(*arguments)

        monkeypatch.setattr(downloads.Download, "fetch", overtaken)
        assert storage.read_bytes(path) in (b"new", b"a longer, older version")

    def test_a_missing_bucket_is_named(self, server):
        with pytest.raises(FileNotFoundError, match="has no bucket 'absent'"):
            storage.exists(f"{server.scheme}://absent/file")

    def test_passing_errors_are_retried(self, server):
        folder, failures = server.new_folder(), 4 if server.scheme == "s3" else 1
        requests = [
            (lambda: storage.write_bytes(f"{folder}/file", BYTES), None, 100_000),
            (lambda: storage.read_bytes(f"{folder}/file"), BYTES, 100_000),
            (lambda: storage.list_names(folder), ["file"], 0),
            (lambda: storage.delete(folder), None, 0),
        ]
        for request, expected, after_bytes in requests:
            with server.relay.cutting(after_bytes, failures):
                assert request() == expected
        assert storage.list_names(folder) == []

    def test_a_lasting_error_is_named_and_never_taken_for_a_missing_file(self, server, impatient):
        storage.write_bytes(path := f"{server.new_folder()}/file", b"old")
        with server.away():
            for request in (storage.exists, storage.read_bytes, storage.list_names):
                with pytest.raises(ConnectionError, match=f"at {server.relay.url} has not answer"):
                    request(path)

    @pytest.mark.parametrize("after_bytes", [0, 11 << 20])
    def test_a_broken_upload_keeps_the_old_object(self, server, impatient, after_bytes):
        """Three failures stop Arrow's own retries, and leave a later request free to store."""
        storage.write_bytes(path := f"{server.new_folder()}/file", b"old")
        for times in (3, float("inf")) if server.scheme == "s3" else [float("inf")]:
            try:
                with server.relay.cutting(after_bytes, times):
                    storage.write_pieces(path, [BYTES] * 4)
            except ConnectionError:
                assert storage.read_bytes(path) == b"old"
            else:
                assert times == 3 and storage.read_bytes(path) == BYTES * 4
                storage.write_bytes(path, b"old")


def test_ranges_fetch_their_own_bytes_and_neighbours_share_a_request(s3):
    storage.write_bytes(path := f"{s3.new_folder()}/file", BYTES)
    with s3.counting() as traffic:
        list(storage.read_ranges(path, [(0, 20_000), (20_000, 20_000), (2 << 20, 20_000)]))
    assert [line.split()[0] for line in traffic.lines] == ["HEAD", "GET", "GET"]
    assert 60_000 < traffic.downloaded < 63_000


def test_a_stream_that_goes_back_downloads_nothing_twice(s3):
    storage.write_bytes(path := f"{s3.new_folder()}/file", BYTES)
    with s3.counting() as traffic, storage.open_read(path) as stream:
        for start in (2 << 20, 0, 5000):
            stream.seek(start)
            assert b"".join(iter(lambda: stream.read(50_000), b"")) == BYTES[start:]
    assert traffic.downloaded < 1.01 * len(BYTES) and traffic.requests < 20


def test_a_folder_is_deleted_in_a_few_requests(s3):
    folder = s3.new_folder()
    for number in range(30):
        storage.write_bytes(f"{folder}/{number}", b"")
    with s3.counting() as traffic:
        storage.delete(folder)
    assert traffic.requests < 10 and not storage.exists(folder)


def test_the_clean_up_after_ctrl_c_does_not_wait_for_the_server(s3, monkeypatch):
    monkeypatch.setattr(retries, "_QUIET_SECONDS", 0)
    with s3.away(), s3.counting() as traffic, pytest.raises(ConnectionError):
        try:
            raise KeyboardInterrupt
        finally:
            storage.delete(s3.new_folder())
    assert traffic.requests <= 2


def test_an_endpoint_needs_its_scheme(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:1")
    with pytest.raises(errors.InputError, match="put http://"):
        storage.exists("s3://bucket/file")


def test_a_write_to_a_missing_bucket_names_it(s3):
    with pytest.raises(FileNotFoundError, match="has no bucket 'absent'"):
        storage.write_bytes("s3://absent/file", b"")


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("azfs://account/x", "azfs:// is not supported"),
        ("s3://", "names no bucket"),
        ("gs:///run", "names no bucket"),
        ("s3://bucket//run", "an empty name"),
        ("s3://bucket/a/../run", "an empty name"),
        (pathlib.PurePosixPath("s3://bucket/run"), "two slashes"),
    ],
)
def test_a_path_that_cannot_be_used_is_bad_input(path, problem):
    for use in (storage.exists, storage.absolute):
        with pytest.raises(errors.InputError, match=problem):
            use(path)


def test_hdfs_is_called_untested_and_says_what_it_needs(monkeypatch, caplog, tmp_path):
    for variable in ("HADOOP_HOME", "ARROW_LIBHDFS_DIR", "JAVA_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    with pytest.raises(errors.RunError, match="Hadoop's libhdfs"):
        storage.exists("hdfs://127.0.0.1:1/run")
    assert "untested" in caplog.text


def test_no_path_imports_beam_and_a_local_one_no_arrow(tmp_path, s3):
    code = (
        "import sys; from tfbackend import storage; storage.write_bytes('a/b', b''); "
        "assert 'pyarrow' not in sys.modules; storage.write_bytes(sys.argv[1], b''); "
        "assert 'apache_beam' not in sys.modules"
    )
    command = [sys.executable, "-c", code, s3.new_folder()]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
