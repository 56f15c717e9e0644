"""A run that goes on over other data."""

import contextlib
import pathlib
import shutil

import pytest

from beam_pipelines import DataOptions, load_run, partition, run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tests.runs.test_resume import snapshot
from tfbackend import errors, storage
from tfbackend.runs.lease import Holder

ONE, TEN = {"a": [1]}, {"a": [4], "b": [6]}


def launch(out, rounds, data, program=programs.running_total, **arguments):
    return run_rounds(package(program), data, rounds, out, pipeline_options=INLINE, **arguments)


def totals(run):
    return [record["output"]["total"] for record in run.records]


def history(run):
    return [(period.first_round, period.population) for period in run.settings.data_history]


def test_other_data_needs_the_flag_once_and_its_first_round_is_recorded(tmp_path):
    launch(tmp_path, 2, ONE, new_data=True)
    before = snapshot(tmp_path)
    for rounds, arguments, message in [
        (3, {}, r"the 1 client of .*\n.*add --new_data"),
        (2, {"new_data": True}, "none would use the new data"),
    ]:
        with pytest.raises(errors.InputError, match=message):
            launch(tmp_path, rounds, TEN, **arguments)
        assert snapshot(tmp_path) == before
    launch(tmp_path, 3, TEN, new_data=True)
    launch(tmp_path, 4, TEN, new_data=True)
    launch(tmp_path, 5, TEN)
    with pytest.raises(errors.InputError, match="from round 3, other data"):
        launch(tmp_path, 6, ONE)
    run = launch(tmp_path, 6, ONE, new_data=True)
    assert totals(run) == [1, 1, 10, 10, 10, 1]
    assert history(run) == [(1, 1), (3, 2), (6, 1)]
    assert sorted(path.name for path in tmp_path.glob("data*")) == ["data", "data-2", "data-3"]


def test_the_old_copy_stays_for_other_runs_and_may_be_deleted(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    launch(first, 1, ONE)
    launch(second, 1, first / "data")
    launch(first, 2, TEN, new_data=True)
    assert totals(launch(second, 2, first / "data")) == [1, 1]
    shutil.rmtree(first / "data")
    assert totals(launch(first, 3, TEN)) == [1, 10, 10]


def test_new_data_that_is_too_small_changes_nothing(tmp_path):
    launch(tmp_path, 1, TEN, clients_per_round=2)
    before = snapshot(tmp_path)
    with pytest.raises(errors.InputError, match=r"the data has 1 client\."):
        launch(tmp_path, 2, ONE, clients_per_round=2, new_data=True)
    assert snapshot(tmp_path) == before


def test_a_store_that_is_partitioned_again_and_tables_with_gaps_are_new_data(tmp_path):
    table, store, out = tmp_path / "t.csv", tmp_path / "store", tmp_path / "run"

    def fill(rows):
        table.write_text(f"user,n\n{rows}")
        return partition(table, store, DataOptions(client_column="user"))

    launch(out, 1, fill("a,1\n"))
    with pytest.raises(errors.InputError, match="add --new_data"):
        launch(out, 2, fill("a,2\n"))
    launch(out, 2, store, new_data=True)
    fill("a,3\nb,\n")
    with pytest.raises(errors.InputError, match=r"has --fill_empty 7.*add --new_data"):
        launch(out, 3, store, fill_empty="7")
    launch(out, 3, store, fill_empty="7", new_data=True)
    assert totals(launch(out, 4, store, fill_empty="7")) == [1, 2, 10, 10]


def test_rounds_that_are_undone_are_recorded_with_the_data_that_redid_them(tmp_path):
    launch(tmp_path, 2, ONE)
    launch(tmp_path, 3, TEN, new_data=True)
    for number in (2, 3):
        next(tmp_path.glob(f"checkpoints/00000{number}*")).write_bytes(b"damaged")
    run = launch(tmp_path, 3, TEN)
    assert (totals(run), history(run)) == ([1, 10, 10], [(1, 1), (2, 2)])


@pytest.mark.slow
def test_a_kill_at_each_write_of_the_change_loses_nothing(tmp_path, monkeypatch):
    """The folder is copied before each write, and again with half of that write."""
    live, copies, open_write = tmp_path / "live", [], storage.open_write

    def copy():
        copies.append(tmp_path / f"killed-{len(copies)}")
        for _ in range(10):  # The driver may delete a temporary file meanwhile.
            with contextlib.suppress(shutil.Error):
                return shutil.copytree(live, copies[-1], dirs_exist_ok=True)

    @contextlib.contextmanager
    def copying(path, durable=False):
        copy()
        with open_write(path, durable) as stream:
            yield stream
        if live in pathlib.Path(path).parents and "data" not in pathlib.Path(path).parent.name:
            data = pathlib.Path(path).read_bytes()
            (copy() / pathlib.Path(path).relative_to(live)).write_bytes(data[: len(data) // 2])

    launch(live, 1, ONE)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "open_write", copying)
        launch(live, 2, TEN, new_data=True)
    assert len(copies) > 20
    monkeypatch.setattr(Holder, "is_known_dead", lambda holder: True)
    for killed in copies:
        if not list(killed.glob("rounds/000002*")):  # The old command still works too.
            old = launch(shutil.copytree(killed, f"{killed}-old"), 2, ONE)
            assert (totals(old), history(old)) == ([1, 1], [(1, 1)])
        is_recorded = bool(load_run(killed).settings.new_data)
        run = launch(killed, 3, TEN, new_data=not is_recorded)
        assert (totals(run), history(run), run.state()) == ([1, 10, 10], [(1, 1), (2, 2)], 34)


def test_a_store_that_only_fills_its_gaps_in_another_way_is_other_data(tmp_path):
    def store(filler):
        options = DataOptions(client_column="user", fill_empty=[filler])
        return partition(tmp_path / "table.csv", tmp_path / "store", options)

    (tmp_path / "table.csv").write_text("user,n\na,1\nb,\n")
    launch(tmp_path / "run", 1, store("0"))
    launch(tmp_path / "run", 2, store("0"))
    with pytest.raises(errors.InputError, match="add --new_data"):
        launch(tmp_path / "run", 3, store("5"))
    assert totals(launch(tmp_path / "run", 3, store("5"), new_data=True)) == [1, 1, 6]


@pytest.mark.parametrize("as_store", [False, True])
def test_a_resume_keeps_to_the_runs_missing_markers(tmp_path, as_store):
    data, out = tmp_path / "table.data", tmp_path / "run"
    data.write_text("a,1\nb,?\nb,99\n")
    flags = {"client_column": "user", "column_names": "user,n", "fill_empty": "5"}
    if as_store:
        data = partition(data, tmp_path / "store", DataOptions(**flags))
    launch(out, 1, data, missing=["?", "99"], **flags)
    launch(out, 2, data, missing=["99", "?"], **flags)
    for fewer in (["?"], []):
        with pytest.raises(errors.InputError, match=r"--missing.*add --new_data"):
            launch(out, 3, data, missing=fewer, **flags)
    assert totals(launch(out, 3, data, missing="?", new_data=True, **flags)) == [11, 11, 105]
