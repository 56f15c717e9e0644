import asyncio
import collections
import datetime
import gc
import itertools
import types
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.program.running import run
from tfbackend import storage

program, programs = tff.program, tff.learning.programs
Output = tff.learning.templates.LearningProcessOutput
IDS = [str(n) for n in range(1, 10)]


class Training:
    """The state is every id seen so far, so any other cohort or order shows. No graph is run."""

    def initialize(self):
        return np.zeros([0], np.int64)

    def next(self, state, ids):
        state = np.append(state, list(map(int, ids)))
        return Output(state, {"client_work": {"train": {"sum": state.sum()}}})

    def get_model_weights(self, state):
        return state.sum()


class Evaluation:
    """The state is the weights, and every id seen so far."""

    def initialize(self):
        return {"weights": 0, "seen": ""}

    def set_model_weights(self, state, weights):
        return state | {"weights": weights}

    def next(self, state, ids):
        state = state | {"seen": state["seen"] + "".join(ids)}
        figures = {"current_round_metrics": "".join(ids), "total_rounds_metrics": state}
        return Output(state, {"client_work": {"eval": figures}})


def evaluations(folder, process=None, seconds=0):
    return programs.EvaluationManager(
        program.ClientIdDataSource(IDS, seed=2),
        program.CSVFileReleaseManager(folder / "totals.csv"),
        lambda name: program.FileProgramStateManager(folder / name),
        lambda name: (
            process or Evaluation(),
            program.CSVFileReleaseManager(folder / f"{name}.csv"),
        ),
        cohort_size=2,
        duration=datetime.timedelta(seconds=seconds),
    )


def train(folder, **options):
    arguments = {
        "train_process": Training(),
        "train_data_source": program.ClientIdDataSource(IDS, seed=1),
        "train_per_round_clients": 2,
        "train_total_rounds": 3,
        "program_state_manager": program.FileProgramStateManager(folder / "train", keep_total=2),
        "model_output_manager": program.MemoryReleaseManager(),
        "train_metrics_manager": program.CSVFileReleaseManager(folder / "train.csv"),
        "evaluation_manager": None,
        "evaluation_periodicity": 2,
    }
    run(programs.train_model(**arguments | options))


def tables(folder):
    return {path.name: path.read_text() for path in folder.glob("*.csv")}


def saved(folder):
    like = programs.ProgramState(0, 0, 0, program.ClientIdDataSourceIterator(IDS))
    return asyncio.run(program.FileProgramStateManager(folder / "train").load_latest(like))[0]


@pytest.fixture
def after_each_change(monkeypatch):
    """Gives a function that takes one to call whenever a file has been replaced or deleted."""

    def watch(callback):
        def watched(change):
            return lambda *args, **kwargs: (change(*args, **kwargs), callback())[0]

        monkeypatch.setattr("os.replace", watched(storage.disk.os.replace))
        monkeypatch.setattr(storage, "delete", watched(storage.delete))

    return watch


def test_a_kill_after_any_write_changes_no_result(tmp_path, after_each_change, monkeypatch):
    def launch(folder):
        train(
            folder,
            evaluation_manager=evaluations(folder),
            should_discard_round=lambda output: output.state[-1] % 2,
        )
        states = {path.parent.name for path in folder.glob("*/program_state_*")}
        return tables(folder), saved(folder).state.tolist(), states

    def copy():
        files = {p.relative_to(whole): p for p in whole.rglob("*") if not p.name.startswith(".")}
        kills.append({name: contents(path) for name, path in files.items()})

    def contents(path):
        try:
            return path.read_bytes()
        except OSError:  # A folder, or a file that another thread has just deleted.
            return None

    whole, kills = tmp_path / "whole", []
    after_each_change(copy)
    expected = launch(whole)
    monkeypatch.undo()
    assert len(kills) > 20 and len(expected[0]) == 4 and expected[2] == {"train", "eval_manager"}
    assert len(expected[1]) == 6 and not any(n % 2 for n in expected[1][1::2])
    for number, files in enumerate(kills):
        for name, data in files.items():
            if data is not None:
                storage.write_bytes(tmp_path / str(number) / name, data)
        assert launch(tmp_path / str(number)) == expected, number


def test_evaluations_go_on_from_their_last_round_and_report_in_order(tmp_path, monkeypatch):
    clock = types.SimpleNamespace(time=lambda: now[0])
    monkeypatch.setattr("tfbackend.learning.programs.evaluation.time", clock)

    class Timed(Evaluation):
        def __init__(self, fail_at=None):
            self.fail_at = fail_at

        def next(self, state, ids):
            if state["weights"] == 10 and (rounds := len(state["seen"]) // 2 + 1):
                now[0] = rounds
                if rounds == self.fail_at:
                    raise OSError("lost")
            return super().next(state, ids)

    async def start(manager):
        await manager.start_evaluation(1, 0, 10)
        await manager.start_evaluation(2, -9, 20)  # Its time is up, so it ends first.
        await manager.wait_for_evaluations_to_finish()

    async def resume(manager):
        await manager.resume_from_previous_state()
        await manager.wait_for_evaluations_to_finish()
        with pytest.raises(RuntimeError, match="No evaluation of training round 1"):
            await manager.record_evaluations_finished(1)

    now = [0]
    with pytest.raises(OSError, match="evaluation of training round 1"):
        run(start(evaluations(tmp_path, Timed(fail_at=8), seconds=9)))
    run(resume(evaluations(tmp_path, Timed(), seconds=9)))
    iterator = program.ClientIdDataSource(IDS, seed=2).iterator()
    seen = "".join(itertools.chain(*(iterator.select(2) for _ in range(9))))
    assert tables(tmp_path)["totals.csv"].split()[1:] == [
        f"1,{seen[-2:]},10,{seen}",
        f"2,{seen[:2]},20,{seen[:2]}",
    ]


class Failing(program.MemoryReleaseManager, Evaluation):
    async def release(self, value, key):
        raise OSError("full")

    def next(self, state, ids):
        raise OSError("full")


@pytest.mark.parametrize("where", ["train_metrics_manager", "model_output_manager", "evaluation"])
def test_an_error_in_the_background_ends_training(tmp_path, where):
    options = {where: Failing()}
    if where == "evaluation":
        options = {"evaluation_manager": evaluations(tmp_path, Failing())}
    with pytest.raises(OSError, match="full"):
        train(tmp_path, train_total_rounds=100, **options)
    assert saved(tmp_path).round_number < 10


def test_old_states_are_freed_and_every_tenth_is_released(tmp_path):
    states, alive, keys = [], [], []

    def watch(output):
        states.append(weakref.ref(output.state))
        alive.append(sum(state() is not None for state in states))

    class Keys(program.ReleaseManager):
        async def release(self, value, key):
            keys.append(key)

    gc.disable()
    try:
        train(
            tmp_path, train_total_rounds=21, should_discard_round=watch, model_output_manager=Keys()
        )
    finally:
        gc.enable()
    assert max(alive) <= 3
    assert keys == [f"training_checkpoint_round_{n}" for n in (10, 20, 21)]


def test_evaluation_by_time_keeps_its_schedule_over_a_restart(tmp_path):
    for rounds in (3, 6):
        train(
            tmp_path,
            train_total_rounds=rounds,
            evaluation_manager=evaluations(tmp_path),
            evaluation_periodicity=datetime.timedelta(days=1),
        )
    assert [row[0] for row in tables(tmp_path)["totals.csv"].split()[1:]] == ["1", "3", "6"]


def test_a_first_state_in_other_containers_is_saved_in_those_of_the_process(tmp_path):
    source = program.DatasetDataSource([tf.data.Dataset.range(2)])
    state_type = tff.to_type(collections.OrderedDict(n=np.int32))
    at_server = tff.FederatedType(state_type, tff.SERVER)
    process = tff.learning.templates.LearningProcess(
        tff.federated_computation(lambda: tff.federated_value({"n": 0}, tff.SERVER)),
        tff.federated_computation(
            lambda state, data: Output(state, state), at_server, source.federated_type
        ),
        tff.federated_computation(lambda state: state, state_type),
        tff.federated_computation(lambda state, weights: state, state_type, state_type),
    )
    models = program.MemoryReleaseManager()
    options = {
        "train_process": process,
        "initial_train_state": (5,),
        "train_data_source": source,
        "train_per_round_clients": 1,
        "model_output_manager": models,
    }
    for rounds in (1, 2):
        train(tmp_path, train_total_rounds=rounds, train_metrics_manager=None, **options)
    assert list(models.values().values()) == [{"n": 5}, {"n": 5}]
    with pytest.raises(KeyError, match="no client_work/train"):
        train(tmp_path, **options)


def test_bad_arguments_are_refused_before_anything_is_saved(tmp_path):
    with pytest.raises(ValueError, match="evaluation_periodicity must be at least 1"):
        train(tmp_path, evaluation_manager=evaluations(tmp_path), evaluation_periodicity=0)
    with pytest.raises(TypeError, match="GroupingReleaseManager"):
        train(tmp_path, train_metrics_manager=[program.MemoryReleaseManager()])
    assert saved(tmp_path) is None


def test_rewrapping_leaves_its_argument_alone():
    metrics = {"a": {"b": 1, "c": 2}}
    rewrapped = programs.extract_and_rewrap_metrics(metrics, path=("a", "b"))
    assert (rewrapped, metrics) == ({"a": {"c": 2}, "model_metrics": 1}, {"a": {"b": 1, "c": 2}})
    with pytest.raises(ValueError, match="would be lost"):
        programs.extract_and_rewrap_metrics(rewrapped, path=("a",))
