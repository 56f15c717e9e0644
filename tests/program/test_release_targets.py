import asyncio
import collections
import datetime
import types
from pathlib import Path

import attrs
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfbackend as tff
from tests.program.running import Late
from tfbackend import storage

program = tff.program
Weights = collections.namedtuple("Weights", "trainable frozen")


def release(manager, value, key):
    asyncio.run(manager.release(value, key=key))


def charts(folder):
    events = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    return {
        tag: [(e.step, tf.make_ndarray(e.tensor_proto)) for e in events.Tensors(tag)]
        for tag in events.Tags()["tensors"]
    }


def test_tensorboard_reads_scalars_and_histograms_of_two_managers(tmp_path, caplog):
    value = {
        "train": {"loss": Late(np.float32(0.5)), "name": b"text"},
        "spread": np.array([[0, 3, np.nan], [np.inf, 3, 1.55]]),
        "empty": np.zeros([0]),
        "batches": tf.data.Dataset.range(3).batch(2),
    }
    for steps in ([1, 2], [3]):
        manager = program.TensorBoardReleaseManager(tmp_path)
        for step in steps:
            release(manager, value, step)
    found = charts(tmp_path)
    assert found.pop("train/loss") == [(1, 0.5), (2, 0.5), (3, 0.5)]
    counts = {tag: rows[0][1][:, 2] for tag, rows in found.items()}
    np.testing.assert_array_equal(counts.pop("spread"), np.bincount([0, 15, 29, 29]))
    assert {tag: each.sum() for tag, each in counts.items()} == {"empty": 0, "batches": 3}
    assert caplog.text.count("train/name") == 2


def test_a_filter_reads_no_dropped_reference_and_keeps_a_named_tuples_empty_fields():
    memory, secret = program.MemoryReleaseManager(), Late(1)
    manager = program.FilteringReleaseManager(memory, lambda path: path[0] == "model")
    release(manager, {"secret": secret, "model": Weights([Late(2)], [])}, 0)
    assert (memory.values(), secret.reads) == ({0: {"model": Weights([2], [])}}, 0)
    with pytest.raises(program.NotFilterableError, match=r"drops \['frozen'\]"):
        release(
            program.FilteringReleaseManager(memory, lambda p: "frozen" not in p), Weights(1, 2), 0
        )


def test_a_period_of_time_counts_from_the_last_release(monkeypatch):
    now, memory = [0], program.MemoryReleaseManager()
    clock = types.SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr("tfbackend.program.release_wrappers.time", clock)
    manager = program.PeriodicReleaseManager(memory, datetime.timedelta(seconds=10))
    for now[0] in (9, 15, 20, 25, 26):
        release(manager, None, now[0])
    assert list(memory.values()) == [15, 25]


def test_a_group_serves_the_others_before_it_raises(tmp_path):
    memory = program.MemoryReleaseManager()
    table = program.CSVFileReleaseManager(tmp_path / "table.csv")
    with pytest.raises(TypeError, match="integer"):
        release(program.GroupingReleaseManager([table, memory]), Late(1, turns=9), "key")
    assert memory.values() == {"key": 1}
    with pytest.raises(TypeError, match="Join several"):
        program.DelayedReleaseManager([memory], 1)


def test_a_saved_model_replaces_only_what_was_released(tmp_path):
    manager = program.SavedModelFileReleaseManager(tmp_path)
    struct = tff.structure.Struct([("data", tf.data.Dataset.range(2)), ("n", Late(2**40))])
    release(manager, [struct, np.array([], object), tf.ragged.constant([[1], []])], 1)
    with pytest.raises(TypeError, match="cannot hold 0/bad"):
        release(manager, [{"bad": object()}], 1)
    fields, strings, ragged = asyncio.run(manager.get_value(1))
    assert (list(fields["data"]), fields["n"]) == ([0, 1], 2**40)
    assert (strings.dtype, ragged.to_list()) == (object, [[1], []])
    storage.write_bytes(tmp_path / "release_2" / "notes.txt", b"mine")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        release(manager, 1, 2)


@pytest.mark.slow
def test_releases_to_a_bucket(s3, tmp_path):
    folder = s3.new_folder()
    models = program.SavedModelFileReleaseManager(folder)
    board = program.TensorBoardReleaseManager(f"{folder}/board")
    for step in (1, 2):
        release(program.GroupingReleaseManager([models, board]), {"n": 10 * step}, step)
    assert asyncio.run(models.get_value(2)) == {"n": 20}
    for name in storage.list_names(f"{folder}/board"):
        storage.copy_file(f"{folder}/board/{name}", tmp_path / name)
    assert charts(tmp_path) == {"n": [(1, 10), (2, 20)]}


def test_the_simulation_loop_writes_to_tensorboard(tmp_path):
    process = types.SimpleNamespace(initialize=lambda: 0, next=lambda n, k: (n + k, {"n": n + k}))
    board = program.TensorBoardReleaseManager(tmp_path)
    tff.simulation.run_training_process(process, lambda k: k, 3, metrics_managers=[board])
    assert charts(tmp_path)["n"] == [(1, 1), (2, 3), (3, 6)]


def test_a_filter_sees_the_fields_of_an_attrs_class():
    memory, record = program.MemoryReleaseManager(), attrs.make_class("Record", ["open", "secret"])
    manager = program.FilteringReleaseManager(memory, lambda path: "secret" not in path)
    release(manager, record({"secret": 1, "size": 2}, ()), 0)
    assert memory.values() == {0: record({"size": 2}, ())}
    with pytest.raises(program.NotFilterableError, match=r"drops \['secret'\]"):
        release(manager, record(1, 2), 1)


def test_reads_a_value_that_the_first_version_released():
    manager = program.SavedModelFileReleaseManager(Path(__file__).parent / "released", "value-")
    value = asyncio.run(manager.get_value("v1"))
    assert (value["name"], value["weights"][0].tolist()) == (b"a", [1, 2])
