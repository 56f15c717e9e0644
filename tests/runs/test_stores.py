"""A run whose store is damaged or replaced, or whose folder lies among its tables."""

import pathlib

import numpy as np
import pytest

from beam_pipelines import load_run, run_rounds
from tests.data.clients import read_store, rows_of
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tfbackend import errors
from tfbackend.beam_pipelines import partition
from tfbackend.data.options import DataOptions
from tfbackend.mapreduce import export
from tfbackend.rounds import worker_cache

NUMBERS = programs.NUMBERS.member
PROCESSES = ["--direct_num_workers=1", "--direct_running_mode=multi_processing"]


def write(out, clients):
    return partition.prepare_store(clients, out, NUMBERS, replace=True)


def launch(data, rounds, out, **options):
    options = {"pipeline_options": INLINE} | options
    return run_rounds(package(programs.running_total), data, rounds, out, **options)


def test_no_client_is_blamed_for_a_damaged_store(tmp_path):
    launch({"a": [123456], "b": [1]}, 1, tmp_path / "run")
    [part] = tmp_path.glob("run/data/*/part-*")
    part.write_bytes(part.read_bytes().replace((123456).to_bytes(4, "little"), b"\xff" * 4))
    with pytest.raises(errors.InputError, match=rf"{part}.*checksum"):
        launch({"a": [123456], "b": [1]}, 2, tmp_path / "run", max_failed_fraction=1.0)
    assert load_run(tmp_path / "run").rounds == 1


@pytest.mark.parametrize("replaced", ["data", pytest.param("eval_data", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("runner", "forgets"),
    [([], False), ([], True), pytest.param(PROCESSES, False, marks=pytest.mark.slow)],
    ids=["cached", "dropped", "late worker"],
)
def test_a_run_stops_when_its_store_is_replaced(tmp_path, replaced, runner, forgets):
    stores = {name: write(tmp_path / name, {"a": [1], "b": [2]}) for name in ("data", "eval_data")}

    def replace(record):
        write(stores[replaced], {"a": [100], "b": [200], "c": [300]})
        if forgets:
            worker_cache._loaded.clear()

    with pytest.raises(errors.RunError, match=f"{stores[replaced]} was partitioned again"):
        launch(
            stores["data"],
            2,
            tmp_path / "run",
            evaluation=package(programs.running_total),
            eval_data=stores["eval_data"],
            pipeline_options=runner,
            rounds_per_job=1,
            on_round=replace,
        )
    assert [record["output"]["total"] for record in load_run(tmp_path / "run").records] == [3]


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A folder of two tables, into which each kind of folder of ours has been written."""
    folder = tmp_path_factory.mktemp("tables")
    (folder / "sub").mkdir()
    (folder / "t.jsonl").write_text('{"user": "a", "n": 1}\n')
    (folder / "sub" / "run.json").write_text('{"user": "b", "n": 2}\n')
    (folder / "sub" / "u.jsonl").write_text('{"user": "c", "n": 4}\n')
    launch(folder, 1, folder / "runs" / "first", client_column="user")
    partition.partition(folder, folder / "store", DataOptions("user"))
    package(programs.running_total).save(folder / "package")
    export.write(package(programs.running_total), folder / "export", 0)
    return folder


@pytest.mark.parametrize(
    ("pattern", "clients"), [("", "ac"), ("**/*.jsonl", "ac"), ("**", "abc"), ("*/*", "bc")]
)
def test_folders_of_ours_hold_no_tables(crowded, tmp_path, pattern, clients):
    store = partition.partition(crowded / pattern, tmp_path / "store", DataOptions("user"))
    assert "".join(read_store(store, NUMBERS)) == clients


@pytest.mark.parametrize("pattern", ["", "**"])
def test_a_run_among_its_tables_starts_and_resumes(tmp_path, pattern):
    (tmp_path / "day1").write_text("user,n\na,1\n")
    for rounds in (1, 2):
        run = launch(tmp_path / pattern, rounds, tmp_path / "run", client_column="user")
    assert run.state() == 3


def test_a_file_of_ours_is_a_table_only_by_its_full_name(crowded, tmp_path):
    by_round = DataOptions("round")
    with pytest.raises(errors.InputError, match=r"skipped 'first'.*full name"):
        partition.partition(crowded / "runs/*/metrics.jsonl", tmp_path / "s", by_round)
    store = partition.partition(crowded / "runs/first/metrics.jsonl", tmp_path / "s", by_round)
    assert pathlib.Path(store, "store.json").exists()


COUNTS = ["shards", "rounds_per_job", "keep_checkpoints", "keep_every", "eval_every", "seed"]


@pytest.mark.parametrize("runner", [INLINE, []], ids=["inline", "embedded"])
def test_huge_counts_cost_nothing(tmp_path, runner):
    huge = dict.fromkeys(COUNTS, 10**30)
    run = launch({"a": [1], "b": [2]}, 2, tmp_path / "run", pipeline_options=runner, **huge)
    assert run.state() == 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"client_column": "user", "header_line": 10**30}, "Check --header_line"),
        ({"client_column": "user", "footer_rows": 10**30}, "no rows"),
        ({"split": "iid", "num_clients": 10**12}, "--num_clients is at most"),
    ],
)
def test_huge_counts_that_cannot_be_met_are_refused(tmp_path, options, message):
    (tmp_path / "t.csv").write_text("user,n\na,1\n")
    with pytest.raises(errors.InputError, match=message):
        launch(tmp_path / "t.csv", 1, tmp_path / "run", **options)


def test_a_huge_batch_holds_all_of_a_clients_rows(tmp_path):
    store = write(tmp_path, {"a": [1, 2], "b": [3]})
    batches = read_store(store, rows_of(n=(np.int32, [None])), batch_size=10**30)
    assert batches == {"a": [([1, 2],)], "b": [([3],)]}
