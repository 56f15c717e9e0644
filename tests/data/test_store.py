import json
import pathlib
import shutil
import struct

import numpy as np
import pyarrow as pa
import pytest

from tests.data.clients import read_store, rows_of
from tfbackend import errors, storage
from tfbackend.beam_pipelines.partition import partition
from tfbackend.data import blocks, description, store as store_module
from tfbackend.data.options import DataOptions
from tfbackend.data.store import ClientStore
from tfbackend.storage import retries

# Written in format 1, from a.csv (semicolons, decimal commas) and b.jsonl. Never remake it.
RELEASED = pathlib.Path(__file__).parent / "released" / "store_v1"
# The same in format 2.
RELEASED_2 = RELEASED.with_name("store_v2")
TABLES = {
    "a.csv": "user;score;word\n007;1,125;one\n7;2,5;é\nNA;;three\n",
    "b.jsonl": '{"user": "007", "score": 4, "word": "four", "v": [1, 2]}\n',
}
CLIENTS = {"007": [(1.125, "one"), (4.0, "four")], "7": [(2.5, "é")], "NA": [(0.0, "three")]}
ROWS = rows_of(score=np.float32, word=np.str_)


@pytest.fixture
def store(tmp_path):
    return pathlib.Path(shutil.copytree(RELEASED, tmp_path / "store"))


def edit_manifest(store, **changes):
    path = store / "store.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("released", "version"), [(RELEASED, 1), (RELEASED_2, 2)])
def test_a_store_of_each_format_opens(released, version):
    assert read_store(released, ROWS) == CLIENTS
    assert description.describe(released)["version"] == version
    with pytest.raises(errors.InputError, match=r"a\.csv, line 2, column 'word'"):
        read_store(released, rows_of(word=np.int32))


def test_the_same_tables_keep_their_fingerprint_in_every_format(store, tmp_path):
    for name, text in TABLES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    partition([tmp_path / name for name in TABLES], store, DataOptions("user"))
    described = [description.describe(path) for path in (RELEASED, RELEASED_2, store)]
    assert [each["version"] for each in described] == [1, 2, 2]
    assert len({each["fingerprint"] for each in described}) == 1


def test_the_description_is_plain_json():
    described = description.describe(RELEASED)
    assert json.loads(json.dumps(described)) == described
    assert (described["clients"], described["rows"], described["largest_client"]) == (3, 4, "007")
    assert described["columns"] == {"score": "text", "word": "text", "v": "int64[?]"}
    assert [described["rows_per_client"][key] for key in ("min", "median", "max")] == [1, 1, 2]
    row = description.element_type(ClientStore.open(RELEASED))
    assert str(row) == "<score=str,word=str,v=int64[?]>"


@pytest.mark.parametrize("released", [RELEASED, RELEASED_2])
def test_any_arrow_reader_opens_the_parts(released):
    (part,) = released.glob("*/part-*.arrow")
    assert pa.ipc.open_file(part).read_all()["word"].to_pylist() == ["one", "four", "é", "three"]


def test_an_index_out_of_range_does_not_wrap():
    with pytest.raises(IndexError):
        ClientStore.open(RELEASED).row_counts([-1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda store: edit_manifest(store, version=3, novel=1), "format version 3.*Upgrade"),
        (lambda store: edit_manifest(store, folder="../elsewhere"), "outside the store"),
        (lambda store: (store / "store.json").write_text("{"), r"store\.json is damaged"),
        (lambda store: (store / "store.json").unlink(), "not a client store"),
        (lambda store: next(store.glob("*/clients*")).unlink(), "clients.arrow is missing"),
        (lambda store: next(store.glob("*/part*")).write_bytes(b"ARROW1"), "missing or damaged"),
    ],
)
def test_a_damaged_or_newer_store_is_refused(store, damage, message):
    damage(store)
    with pytest.raises(errors.InputError, match=message):
        read_store(store, ROWS)


@pytest.mark.parametrize("released", [RELEASED, RELEASED_2])
def test_a_bucket_that_does_not_answer_is_no_damage(s3, monkeypatch, released):
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    folder = s3.new_folder()
    for name in storage.file_sizes(released):
        storage.copy_file(released / name, f"{folder}/{name}")
    assert read_store(folder, ROWS) == CLIENTS
    opened = ClientStore.open(folder)
    part = f"{folder}/{opened.manifest.folder}/part-00000.arrow"
    with s3.away():
        for read in (
            lambda: opened.rows([0]),
            lambda: list(blocks.fetch([(part, [(0, 8, None)])])),
            lambda: blocks.read_whole(part, None),
            lambda: blocks.read_schema(part),
        ):
            with pytest.raises(ConnectionError):
                read()
    storage.write_bytes(part, b"ARROW1")
    with pytest.raises(errors.DamageError, match=r"part-00000\.arrow.*too short"):
        opened.rows([0])
    storage.delete(part)
    with pytest.raises(errors.DamageError, match=r"part-00000\.arrow is missing"):
        opened.rows([0])


def flips(store, step):
    """Flips every `step`th bit of the store in turn, and yields the file that is damaged."""
    for path in sorted(path for path in store.rglob("*") if path.is_file()):
        sound = path.read_bytes()
        with path.open("r+b", buffering=0) as file:
            for byte, bit in (divmod(n, 8) for n in range(0, 8 * len(sound), step)):
                file.seek(byte)
                file.write(bytes([sound[byte] ^ 1 << bit]))
                yield path
                file.seek(byte)
                file.write(sound[byte : byte + 1])


STEPS = [61, pytest.param(5, marks=pytest.mark.slow)]


@pytest.mark.parametrize("step", STEPS)
def test_a_flipped_bit_gives_the_right_rows_or_names_its_file(tmp_path, step):
    store = pathlib.Path(shutil.copytree(RELEASED_2, tmp_path / "store"))
    described, named = description.describe(store), set()
    for path in flips(store, step):
        try:
            assert read_store(store, ROWS) == CLIENTS
            assert description.describe(store) == described
        except errors.InputError as error:
            assert str(path) in str(error)
            named.add(path.name)
    assert len(named) == 5


@pytest.mark.parametrize("step", STEPS)
def test_a_flipped_bit_in_the_first_format_is_no_crash(store, step):
    refused = set()
    for path in flips(store, step):
        try:
            read_store(store, ROWS)
        except errors.InputError:
            refused.add(path.name)
    assert len(refused) == 4


def test_a_wild_offset_in_the_first_format_names_its_file(store):
    (part,) = store.glob("*/part-*")
    data = bytearray(part.read_bytes())
    data[data.index(struct.pack("<5q", 0, 3, 7, 9, 14)) + 11] ^= 0x40
    part.write_bytes(data)
    with pytest.raises(errors.DamageError, match=part.name):
        read_store(store, ROWS)


def test_damage_to_an_open_store_changes_no_row(tmp_path):
    store = pathlib.Path(shutil.copytree(RELEASED_2, tmp_path / "store"))
    opened = ClientStore.open(store)
    opened.rows([0])
    for path in store.glob("*/*.arrow"):
        path.write_bytes(path.read_bytes().replace(b"007", b"008").replace(b"one", b"two"))
    assert opened.client_ids() == list(CLIENTS)
    with pytest.raises(errors.DamageError, match=r"part-00000\.arrow.*checksum"):
        opened.rows([0])


def test_scattered_clients_are_copied_out_of_their_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_SPARE_BYTES", 500_000)
    lines = "".join(f"{n:06},{n}\n" for n in range(100_000))
    (tmp_path / "t.csv").write_text(f"user,n\n{lines}")
    opened = ClientStore.open(partition(tmp_path / "t.csv", tmp_path / "s", DataOptions("user")))
    chosen = range(5, 100_000, 7001)
    assert opened.rows(chosen, ["n"])["n"].to_pylist() == list(map(str, chosen))


def test_a_store_of_many_blocks_has_the_fingerprint_that_release_0_1_0_gave_it(tmp_path):
    table = tmp_path / "table.csv"
    table.write_text("user,n\n" + "".join(f"{n % 9001},{n}\n" for n in range(40_000)))
    store = partition(table, tmp_path / "store", DataOptions(client_column="user"))
    assert ClientStore.open(store).fingerprint.startswith("292f581a52aaf195")
