"""Storage and the commands, on a real S3 server and a GCS emulator."""

import contextlib
import gzip
import json

import numpy as np
import pytest
import tensorflow as tf

from beam_pipelines import DataOptions, load_run, partition, run_rounds
from tests import processes
from tests.data import test_writers as writers
from tests.rounds import programs
from tests.test_storage import TestAnywhere, TestInABucket, impatient, no_earlier_outage, root  # noqa: F401
from tfbackend import errors, storage
from tfbackend.data import discovery
from tfbackend.runs import recovery
from tfbackend.storage import services
from tfbackend.storage.paths import Address
from tfbackend.tools import main

# One step of SGD on `fare = weight * km`, from a weight of 0.
PROGRAM = """
import keras, numpy as np, tfbackend as tff

@tff.tensorflow.computation(tff.SequenceType({"km": np.float32, "fare": np.float32}))
def batches(rows):
    return rows.map(lambda row: ([row["km"]], [row["fare"]])).batch(20)

def model():
    layers = [keras.Input([1]), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
    spec = batches.type_signature.result.element
    loss = keras.losses.MeanSquaredError()
    return tff.learning.models.from_keras_model(keras.Sequential(layers), loss, spec)

sgd = tff.learning.optimizers.build_sgdm(0.05)
fed_avg = tff.learning.algorithms.build_weighted_fed_avg(model, client_optimizer_fn=sgd)
process = tff.simulation.compose_dataset_computation_with_learning_process(batches, fed_avg)
"""
KM, FARE = np.array([1, 2, 4]), np.array([5, 7, 11])


@pytest.fixture(params=["s3", "gcs"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def new_folder(server):
    return server.new_folder()


def launch(out, rounds, **arguments):
    program = programs.package(programs.running_total)
    return run_rounds(
        program, {"a": [1]}, rounds, out, pipeline_options=programs.INLINE, **arguments
    )


def test_every_command_takes_a_buckets_paths_in_a_process_of_its_own(server, tmp_path):
    def command(line):
        words = line.format(tables=tables, out=out).split()
        return processes.run_forked(["-m", "tfbackend", *words], tmp_path)

    tables, out = server.new_bucket(), server.new_folder()
    (tmp_path / "fares.py").write_text(PROGRAM)
    storage.write_bytes(f"{tables}/a.csv", b"driver,km,fare\nana,1,5\nbo,2,7\n")
    storage.write_bytes(f"{tables}/later/b.csv", b"driver,km,fare\nana,4,11\n")
    weight = 0.05 * 2 * np.mean(KM * FARE)

    command("package fares.py:process --out {out}/package")
    command("partition {tables} --client_column driver --out {out}/store")
    command("run {out}/package --data {out}/store --rounds 1 --out {out}/run[1]")
    command("verify fares.py:process --data {out}/store")
    assert json.loads(command("describe {out}/run[1] --json"))["rounds"] == 1
    command("report {out}/run[1] --out {out}/report.html")
    assert b"<svg" in storage.read_bytes(f"{out}/report.html")
    figures = json.loads(command("evaluate {out}/run[1] --data {tables}/**/*.csv --json"))
    assert figures["metrics"]["loss"] == pytest.approx(np.mean((weight * KM - FARE) ** 2), 1e-4)
    command("predict {out}/run[1] --data {tables}/**/*.csv --out {out}/fares.csv")
    lines = storage.read_bytes(f"{out}/fares.csv").decode().splitlines()[1:]
    assert [float(line.rpartition(",")[2]) for line in lines] == pytest.approx(weight * KM)
    command("export {out}/run[1] --out {out}/model")
    for name in storage.file_sizes(f"{out}/model"):
        storage.copy_file(f"{out}/model/{name}", tmp_path / "model" / name)
    serve = tf.saved_model.load(str(tmp_path / "model")).signatures["serving_default"]
    [served] = serve(tf.ones([1, 1])).values()
    assert served.numpy().item() == pytest.approx(weight)


def test_a_run_whose_name_looks_like_a_glob_leaves_its_neighbour_whole(new_folder):
    launch(f"{new_folder}/lr1", 2)
    before = storage.file_stats(f"{new_folder}/lr1")
    for rounds in (1, 2):
        assert launch(f"{new_folder}/lr[1]", rounds).state() == 2**rounds - 1
    assert storage.file_stats(f"{new_folder}/lr1") == before


def test_a_store_outlives_writers_that_race(server):
    writers.test_of_writers_at_once_one_leaves_a_whole_store(server.new_folder, range(3))
    writers.test_an_open_store_never_gives_the_rows_that_replaced_it(server.new_folder)


def test_a_store_outlives_a_writer_that_is_killed_at_any_step(s3):
    writers.test_a_writer_that_is_killed_at_any_step_blocks_nobody(s3.new_folder)


def test_a_long_run_writes_its_log_a_few_times_and_ends_with_all_of_it(s3, monkeypatch):
    monkeypatch.setattr("tfbackend.runs.monitor._POLL_SECONDS_ELSEWHERE", 0.001)
    monkeypatch.setattr(recovery, "_LOG_GROWTH", 2)
    with s3.counting() as traffic:
        launch(out := s3.new_folder(), 20)
    assert [line["round"] for line in programs.log(out)] == [*range(1, 21)]
    assert sum(line.startswith("PUT") and "metrics.jsonl" in line for line in traffic.lines) <= 7


@pytest.mark.usefixtures("impatient")
def test_the_same_process_resumes_a_run_that_an_outage_stopped(s3):
    with contextlib.ExitStack() as outage, pytest.raises(errors.RunError, match="not answered"):
        launch(out := s3.new_folder(), 1000, on_round=lambda _: outage.enter_context(s3.away()))
    done = load_run(out).rounds
    assert launch(out, done + 1).rounds == done + 1


@pytest.mark.parametrize("rows", [50, 50_000])
def test_a_table_that_gcs_would_unpack_is_refused_and_not_cut_short(gcs, tmp_path, rows):
    table = f"{gcs.new_folder()}/t.csv"
    filesystem, name = services.locate(Address.of(table))
    with filesystem.open_output_stream(name, metadata={"Content-Encoding": "gzip"}) as stream:
        stream.write(gzip.compress(b"user,n\n" + b"".join(b"a,%d\n" % n for n in range(rows))))
    with pytest.raises(OSError, match="Content-Encoding: gzip"):
        partition(table, tmp_path / "store", DataOptions(client_column="user"))


def test_an_empty_object_may_mark_a_folder_of_tables(gcs):
    storage.write_bytes(folder := gcs.new_folder(), b"")
    storage.write_bytes(f"{folder}/a.csv", b"rows")
    assert [file.path for file in discovery.find([f"{folder}/"], [])] == [f"{folder}/a.csv"]


def test_wrong_keys_are_named_as_such_and_undo_no_round(s3, monkeypatch, capsys):
    launch(out := s3.new_folder(), 1)
    with monkeypatch.context() as patch:
        patch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
        assert main.main(["describe", out]) == main.BAD_INPUT
        assert "refuses access" in (message := capsys.readouterr().err)
    assert "AWS_SECRET_ACCESS_KEY" in message and message.count("\n") == 1
    assert load_run(out).rounds == 1


@pytest.mark.usefixtures("impatient")
def test_a_server_that_stays_away_is_named_as_such(s3, capsys):
    launch(out := s3.new_folder(), 1)
    for words in (
        ["describe", out],
        ["export", out, "--out", f"{out}-model"],
        ["partition", f"{out}/t.csv", "--client_column=user", "--out", f"{out}-store"],
        ["run", f"{out}/package", "--data", f"{out}/data", "--rounds=2", "--out", out],
    ):
        with s3.away():
            assert main.main(words) == main.FAILED
        assert f"S3 at {s3.relay.url} has not answered" in capsys.readouterr().err
