import asyncio
import collections
import dataclasses
import json
import pathlib
import zipfile

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tfbackend.program import state_file

Manager = tff.program.FileProgramStateManager
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Record:
    point: Point
    note: object


@dataclasses.dataclass
class Cursor:
    position: int

    def to_bytes(self):
        return b"%d" % self.position

    @classmethod
    def from_bytes(cls, data):
        return cls(int(data))


EVERY_KIND = [
    *(None, True, 2**80, -0.1, float("inf"), "naïve\0", b"\xff\0", Cursor(7)),
    *(np.float32(0.1), np.bool_(True), np.arange(6, dtype=np.int16).reshape(2, 3).T),
    *(np.array(2.5), np.zeros((0, 4)), np.array([1.5], ml_dtypes.bfloat16)),
    *(np.array([[b"a\0", b""]], object), np.array(["é", ""], object), np.array(["ab", "c"])),
]


def assert_identical(loaded, saved):
    assert list(map(type, loaded)) == list(map(type, saved))
    assert list(map(repr, loaded)) == list(map(repr, saved))


def round_trip(folder, state, structure):
    asyncio.run(Manager(folder).save(state, 1))
    return asyncio.run(Manager(folder).load(1, structure))


def test_every_kind_of_leaf_comes_back_as_it_was(tmp_path):
    assert_identical(round_trip(tmp_path, EVERY_KIND, EVERY_KIND), EVERY_KIND)


def test_the_state_of_each_released_format_opens():
    """Each was written by its release: `EVERY_KIND`, as version 1."""
    released = sorted(pathlib.Path(__file__).with_name("released").glob("state-v*"))
    assert released[-1].name == f"state-v{state_file.FORMAT.version}"
    for folder in released:
        assert_identical(asyncio.run(Manager(folder).load(1, EVERY_KIND)), EVERY_KIND)


def test_containers_come_from_the_structure_and_match_by_name(tmp_path):
    state = {"b": Record(Point(1, tf.constant(b"y")), ()), "a": {3: 4.0}}
    structure = collections.OrderedDict(a={3: None}, b=Record(Point(0, 0), ()))
    loaded = round_trip(tmp_path, state, structure)
    assert loaded == {"a": {3: 4.0}, "b": Record(Point(1, b"y"), ())}
    with pytest.raises(ValueError, match="only the saved state has b/point/x"):
        asyncio.run(Manager(tmp_path).load(1, {"a": {3: 0}}))


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [1, 8, 9, 10, 11]),
        ({"keep_total": 2, "keep_first": False}, [10, 11]),
        ({"keep_total": 1}, [1, 11]),
        ({"keep_total": 0}, list(range(1, 12))),
        ({"keep_total": 4, "keep_every_k": 3}, [1, 6, 9, 11]),
    ],
)
def test_which_versions_are_kept(tmp_path, options, kept):
    manager = Manager(tmp_path, **options)
    for version in range(1, 12):
        asyncio.run(manager.save(-version, version))
    assert asyncio.run(manager.get_versions()) == kept
    assert asyncio.run(manager.load_latest(0)) == (-11, 11)


def test_missing_and_repeated_versions_and_other_files(tmp_path):
    (tmp_path / "program_state_01").write_text("not ours")
    manager = Manager(tmp_path)
    assert asyncio.run(manager.load_latest(0)) == (None, 0)
    with pytest.raises(tff.program.ProgramStateNotFoundError):
        asyncio.run(manager.load(1, 0))
    asyncio.run(manager.save(5, 1))
    with pytest.raises(tff.program.ProgramStateExistsError):
        asyncio.run(manager.save(6, 1))
    asyncio.run(manager.remove_all())
    assert [path.name for path in tmp_path.iterdir()] == ["program_state_01"]


@pytest.mark.parametrize("leaf", [object(), np.array([{}], object)])
def test_a_failed_save_leaves_nothing(tmp_path, leaf):
    with pytest.raises(TypeError, match="model/1"):
        asyncio.run(Manager(tmp_path).save({"model": [np.ones(3), leaf]}, 1))
    assert not list(tmp_path.iterdir())


def test_newer_damaged_and_foreign_states_are_refused(tmp_path):
    manager = Manager(tmp_path, prefix="")
    with zipfile.ZipFile(tmp_path / "1", "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 2}))
    asyncio.run(manager.save(b"weights", 2))
    (tmp_path / "2").write_bytes((tmp_path / "2").read_bytes().replace(b"weights", b"wEights"))
    (tmp_path / "3").mkdir()
    for version, message in enumerate(["Upgrade", "damaged", "TensorFlow Federated"], start=1):
        with pytest.raises(ValueError, match=message):
            asyncio.run(manager.load(version, b""))


@pytest.mark.parametrize(("saved", "expected"), [([], (None, 0)), ([3], (30, 3))])
def test_a_version_that_vanishes_as_it_is_loaded_gives_way(tmp_path, saved, expected):
    class Outdated(Manager):
        async def get_versions(self):
            return [*saved, 7]

    for version in saved:
        asyncio.run(Manager(tmp_path).save(10 * version, version))
    assert asyncio.run(Outdated(tmp_path).load_latest(0)) == expected
