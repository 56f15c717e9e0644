"""Writers of one store, whose steps are interleaved or cut short at every place."""

import contextlib
import itertools
import os
import random
import threading

import numpy as np
import pytest

from tests.data.clients import read_store, rows_of
from tfbackend import errors, storage
from tfbackend.beam_pipelines.partition import prepare_store
from tfbackend.data import manifest, writers
from tfbackend.data.store import ClientStore

N = rows_of(n=np.int32)
STEPS = ("open_write", "delete", "exists", "list_names", "read_bytes")


def write(out, n):
    return prepare_store({"a": {"n": [n]}}, out, N, replace=True)


def value_in(out):
    [[(n,)]] = read_store(out, N).values()
    return n


@pytest.fixture
def new_folder(tmp_path, monkeypatch):
    """`tests/runners/test_buckets.py` runs some of these tests in buckets too."""
    monkeypatch.setattr(os, "fsync", lambda file: None)  # It would take most of the time.
    numbers = itertools.count()
    return lambda: str(tmp_path / str(next(numbers)))


@contextlib.contextmanager
def before_each_step(hook):
    def hooked(function):
        def call(*args, **kwargs):
            hook()
            return function(*args, **kwargs)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in STEPS:
            patch.setattr(storage, name, hooked(getattr(storage, name)))
        yield


def race(out, values, rng):
    """Runs a writer for each value, one step at a time. Returns each one's error, or None."""
    turn, outcomes = threading.Condition(), {}
    running, chosen = list(values), [values[0]]

    def pass_on():
        if running and (chosen[0] not in running or rng.random() < 0.25):
            chosen[0] = rng.choice(running)
        turn.notify_all()

    def step():
        pass_on()
        turn.wait_for(lambda: str(chosen[0]) == threading.current_thread().name)

    def writer(n):
        with turn:
            turn.wait_for(lambda: chosen[0] == n)
            try:
                write(out, n)
                outcomes[n] = None
            except Exception as error:
                outcomes[n] = error
            running.remove(n)
            pass_on()

    threads = [threading.Thread(target=writer, args=(n,), name=str(n)) for n in values]
    with before_each_step(step):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    return outcomes


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 60), marks=pytest.mark.slow)])
def test_of_writers_at_once_one_leaves_a_whole_store(new_folder, seeds):
    for seed in seeds:
        out = new_folder()
        if seed % 2:
            write(out, 0)
        outcomes = race(out, [1, 2, 3], random.Random(seed))
        assert outcomes[value_in(out)] is None
        for error in filter(None, outcomes.values()):
            assert isinstance(error, errors.RunError) and "partition" in str(error)
        assert storage.list_names(out) == [manifest.Manifest.read(out).folder, "store.json"]


def test_a_writer_may_overtake_another_at_any_step(new_folder):
    for position in itertools.count():
        out, steps = new_folder(), itertools.count()
        write(out, 0)

        def overtake(out=out, steps=steps, position=position):
            if next(steps) == position:
                write(out, 2)

        try:
            with before_each_step(overtake):
                write(out, 1)
        except errors.RunError as error:
            assert "partition" in str(error) and value_in(out) == 2
        assert value_in(out) in (1, 2)
        if next(steps) <= position:
            break
    assert position > 10


class Killed(BaseException):
    pass


def test_a_writer_that_is_killed_at_any_step_blocks_nobody(new_folder):
    for position in itertools.count():
        out, steps = new_folder(), itertools.count()

        def die(steps=steps, position=position):
            if next(steps) >= position:  # Nor does it get to tidy up.
                raise Killed

        with contextlib.suppress(Killed), before_each_step(die):
            write(out, 1)
            break
        was_committing = any(name.endswith(".committing") for name in storage.list_names(out))
        assert value_in(write(out, 2)) == 2
        assert was_committing or len(storage.list_names(out)) == 2
    assert position > 10


def test_rows_that_were_being_committed_are_cleared_a_day_later(tmp_path):
    rows, sign = tmp_path / "rows-0123456789ab", tmp_path / "rows-0123456789ab.committing"
    storage.write_bytes(rows / "part-00000.arrow", b"rows")
    sign.touch()
    write(tmp_path, 1)
    assert rows.exists()
    os.utime(sign, (0, sign.stat().st_mtime - 25 * 3600))
    write(tmp_path, 2)
    assert not rows.exists() and not sign.exists()


def test_a_manifest_that_was_replaced_is_not_written_back(tmp_path):
    earlier = manifest.Manifest.read(write(tmp_path, 1))
    write(tmp_path, 2)
    with pytest.raises(errors.RunError, match="finished first"):
        writers.amend(str(tmp_path), earlier)
    assert value_in(tmp_path) == 2


def test_an_open_store_never_gives_the_rows_that_replaced_it(new_folder):
    opened = ClientStore.open(write(new_folder(), 1))
    write(opened.path, 2)
    with pytest.raises(errors.RunError, match="was partitioned again"):
        opened.rows([0])
    with pytest.raises(errors.RunError, match="was partitioned again"):
        ClientStore.open(opened.path, opened.manifest.folder)
