"""Downloads, from a server on loopback into a temporary cache."""

import concurrent.futures
import contextlib
import errno
import hashlib
import http.server
import io
import lzma
import os
import socket
import tarfile
import threading

import pytest

from tests.servers import buckets
from tests.simulation import published_files
from tfbackend.simulation.datasets import downloads, shakespeare, stackoverflow

NAME, PACKED = "shakespeare.sqlite", "shakespeare.sqlite.lzma"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        server.requests.append(name)
        server.on_request()
        if name not in server.files:
            return self.send_error(404)
        self.send_response(200)
        if server.gives_length:
            self.send_header("Content-Length", len(server.files[name]))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(server.files[name][: server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    published_files.write(folder, "shakespeare")
    return (folder / NAME).read_bytes()


@pytest.fixture(autouse=True)
def host(monkeypatch, database, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {PACKED: lzma.compress(database, preset=0)}
        server.requests, server.cut_at, server.gives_length = [], None, True
        server.on_request = lambda: None
        monkeypatch.setattr(downloads, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("HOME", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


def names(folder):
    return sorted(name for name in os.listdir(folder) if not name.endswith(".lock"))


def publish_counts(host, monkeypatch, name, text):
    packed, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(text.encode())
    with tarfile.open(fileobj=packed, mode="w:bz2") as archive:
        archive.addfile(member, io.BytesIO(text.encode()))
    host.files[f"{name}.tar.bz2"] = packed.getvalue()
    monkeypatch.setitem(stackoverflow._SHA256, name, hashlib.sha256(packed.getvalue()).hexdigest())


def test_a_dataset_is_downloaded_once_to_where_tff_keeps_it(host, database, tmp_path):
    train, _ = shakespeare.load_data()
    assert train.client_ids == ["train_8", "train_9"]
    assert downloads.database(NAME, "~/.tff") == str(tmp_path / ".tff" / NAME)
    assert (tmp_path / ".tff" / NAME).read_bytes() == database
    assert (host.requests, names(tmp_path / ".tff")) == ([PACKED], [NAME])
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize("container", [lzma.FORMAT_XZ, lzma.FORMAT_ALONE])
def test_an_archive_put_there_by_hand_is_used_and_kept(host, database, tmp_path, container):
    (tmp_path / PACKED).write_bytes(lzma.compress(database, container, preset=0))
    downloads.database(NAME, tmp_path)
    assert (tmp_path / NAME).read_bytes() == database
    assert (host.requests, names(tmp_path)) == ([], [NAME, PACKED])


@pytest.mark.parametrize("size", [0, 50, 4096, -1])
def test_parts_that_another_program_left_are_replaced(host, database, tmp_path, size, caplog):
    (tmp_path / NAME).write_bytes(database[:size])
    (tmp_path / PACKED).write_bytes(host.files[PACKED][:100])
    downloads.database(NAME, tmp_path)
    assert (tmp_path / NAME).read_bytes() == database
    assert "not a whole SQLite file" in caplog.text and "not a whole LZMA" in caplog.text


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"cut_at": 100}, "retrieval incomplete"),
        ({"cut_at": -1, "gives_length": False}, "not a whole LZMA archive"),
        ({"files": {}}, "Not Found"),
        ({"files": {PACKED: b"<html>Please log in.</html>"}}, "not a whole LZMA archive"),
        ({"files": {PACKED: lzma.compress(b"x" * 200, preset=0)}}, "whole SQLite file"),
    ],
)
def test_a_bad_download_leaves_nothing(host, tmp_path, fault, cause):
    vars(host).update(fault)
    with pytest.raises(ConnectionError, match=f"{PACKED}: .*{cause}.*save it as .*{PACKED}"):
        downloads.database(NAME, tmp_path)
    assert names(tmp_path) == []


def test_a_closed_or_silent_host_is_named_with_the_place_for_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = {"timed out": silent.getsockname()[1], "refused": buckets.free_ports(1)[0]}
        for cause, port in ports.items():
            monkeypatch.setattr(downloads, "BASE_URL", f"http://127.0.0.1:{port}")
            with pytest.raises(ConnectionError, match=f"{port}/{PACKED}: .*{cause}") as raised:
                shakespeare.load_data(tmp_path)
            assert str(tmp_path / PACKED) in str(raised.value)


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
@pytest.mark.parametrize(
    ("step", "left"), [("keras.utils.Progbar.update", []), ("os.fsync", [PACKED])]
)
def test_an_interrupt_or_a_full_disk_leaves_no_part(host, database, tmp_path, error, step, left):
    def fail(*_):
        raise error

    with pytest.MonkeyPatch.context() as patch, pytest.raises(type(error)) as raised:
        patch.setattr(step, fail)
        downloads.database(NAME, tmp_path)
    assert isinstance(error, KeyboardInterrupt) or "Make room there" in str(raised.value)
    assert names(tmp_path) == left
    downloads.database(NAME, tmp_path)
    assert (tmp_path / NAME).read_bytes() == database
    assert len(host.requests) == 2 - len(left)


def test_a_second_loader_waits_for_the_first(host, database, tmp_path, monkeypatch):
    waiting = threading.Event()
    monkeypatch.setattr(downloads._LOGGER, "warning", lambda *_: waiting.set())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        second = []

        def start_second():
            second.append(pool.submit(downloads.database, NAME, tmp_path))
            waiting.wait(10)

        host.on_request = start_second
        assert downloads.database(NAME, tmp_path) == second[0].result()
    assert waiting.is_set() and host.requests == [PACKED]
    assert (tmp_path / NAME).read_bytes() == database


def test_counts_are_read_from_archives_with_the_right_hash(host, tmp_path, monkeypatch):
    publish_counts(host, monkeypatch, "stackoverflow.word_count", "the 9\né\t4\n. 2\n")
    publish_counts(host, monkeypatch, "stackoverflow.tag_count", '{"c": 1, "r": 7, "a b": 1}')
    assert list(stackoverflow.load_word_counts().items()) == [("the", 9), ("é", 4), (".", 2)]
    assert list(stackoverflow.load_word_counts(vocab_size=2)) == ["the", "é"]
    assert list(stackoverflow.load_tag_counts().items()) == [("r", 7), ("c", 1), ("a b", 1)]
    assert len(host.requests) == 2

    cached = tmp_path / ".keras" / "datasets" / "stackoverflow.tag_count.tar.bz2"
    cached.write_bytes(cached.read_bytes()[:-1])
    assert len(stackoverflow.load_tag_counts(tmp_path / ".keras")) == len(host.requests) == 3
    host.files[cached.name] += b"\0"
    with pytest.raises(ConnectionError, match="its SHA-256 is not"):
        stackoverflow.load_tag_counts(tmp_path / "new")
    assert names(tmp_path / "new" / "datasets") == []


def test_a_cache_that_cannot_be_used_is_refused(host, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="pass another cache_dir"):
        shakespeare.load_data(tmp_path / "file")
    with pytest.raises(ValueError, match="on this machine"):
        shakespeare.load_data("gs://bucket/cache")
    with pytest.raises(TypeError, match="path of a folder"):
        stackoverflow.load_word_counts(10000)
    assert host.requests == []
