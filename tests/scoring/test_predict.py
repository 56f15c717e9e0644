"""A table's rows get the Keras model's predictions, in order, with their own cells unchanged."""

import collections
import csv
import datetime
import functools
import gc
import os
import pathlib
import subprocess
import sys
import time

import keras
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from pyarrow import feather

import mapreduce
import tfbackend as tff
from beam_pipelines import DataOptions, partition, predict, run_rounds
from tests.learning import small_models
from tests.rounds import programs
from tests.rounds.programs import INLINE
from tests.runs import test_same_program as released
from tfbackend import errors, storage
from tfbackend.data import discovery, sorting
from tfbackend.scoring import table_options
from tfbackend.scoring.predictions import model, steps
from tfbackend.tools import main

PERSON = collections.OrderedDict(user=np.str_, age=np.float32, hours=np.float32, paid=np.int32)
PEOPLE = "ann::30::40::1\n007::?::10::0\nann::50::?::1\nbo::20::5::?\n007::41::38::1\n"


def people_network():
    return keras.Sequential([keras.Input([3]), keras.layers.Dense(2, "softmax")])


def people_process():
    def example(row):
        tf.debugging.assert_positive(row["age"], "No one is so young.")
        id_length = tf.cast(tf.strings.length(row["user"]), tf.float32)
        return tf.stack([tf.math.log(row["age"]), row["hours"] / 40, id_length]), row["paid"]

    @tff.tensorflow.computation(tff.SequenceType(PERSON))
    def preprocess(rows):
        return rows.filter(lambda row: row["hours"] > 8).shuffle(9).repeat(2).map(example).batch(3)

    spec, loss = (
        preprocess.type_signature.result.element,
        keras.losses.SparseCategoricalCrossentropy,
    )
    process = small_models.fed_avg(lambda: small_models.wrap(people_network(), spec, loss=loss()))
    return tff.simulation.compose_dataset_computation_with_learning_process(preprocess, process)


@functools.cache
def linear_package():
    return mapreduce.Package.from_process(small_models.fed_avg(small_models.linear_keras))


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """A run on a table with no header and with gaps, whose pipeline filters and shuffles."""
    table = tmp_path_factory.mktemp("people") / "people.dat"
    table.write_text(PEOPLE)
    options = {"column_names": list(PERSON), "delimiter": "::", "client_column": "user"}
    options |= {"missing": "?", "fill_empty": "hours=20", "drop_empty": ["age", "paid"]}
    return run_rounds(
        people_process(), table, 2, table.parent / "run", pipeline_options=INLINE, **options
    )


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    """A run whose columns were chosen by position, and by a wildcard."""
    table = tmp_path_factory.mktemp("linear") / "train.csv"
    table.write_text("user,p1,p2,label\na,1,2,3\nb,0,1,-1\na,2,1,0\n")
    options = {"client_column": "user", "columns": "p*,label", "batch_size": 2}
    return run_rounds(
        linear_package(), table, 2, table.parent / "run", pipeline_options=INLINE, **options
    )


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_keras(network, run, x, round=None):
    network.set_weights(list(run.state(round)["global_model_weights"]["trainable"]))
    return network(np.array(x, np.float32)).numpy()


def for_people(run, *rows):
    x = [[np.log(age), hours / 40, len(user)] for user, age, hours in rows]
    return by_keras(people_network(), run, x)


def for_points(run, x, round=None):
    return by_keras(small_models.linear_network(), run, x, round)


def read(path="out.csv"):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def predicted(run, text, **options):
    """The header and the rows that are written for a table of that text."""
    pathlib.Path("new.csv").write_text(text, encoding="utf-8")
    predict(run, "new.csv", "out.csv", **options)
    header, *rows = read()
    return header, rows


def assert_last_columns(rows, expected):
    found = [[float(cell) for cell in row[-expected.shape[1] :]] for row in rows]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_the_command_needs_no_flag_for_a_table_like_trainings(people, capsys):
    pathlib.Path("new.dat").write_text(PEOPLE)
    assert main.main(["predict", people.path, "--data", "new.dat", "--out", "out.csv"]) == 0
    header, *rows = read()
    assert header == [*PERSON, "prediction_0", "prediction_1"]
    assert [row[:4] for row in rows] == [line.split("::") for line in PEOPLE.splitlines()]
    assert rows.pop(1)[4:] == ["", ""]
    usable = [("ann", 30, 40), ("ann", 50, 20), ("bo", 20, 5), ("007", 41, 38)]
    assert_last_columns(rows, for_people(people, *usable))
    shown = capsys.readouterr()
    assert "5 rows, with the columns prediction_0 to prediction_1" in shown.out
    assert "1 of the rows got no prediction" in shown.err
    assert "new.dat, line 2" in shown.err


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("ann::30::40\nbo::20::5\n", {}),
        ("ann,30,40,1\nbo,20,5,0\n", {}),
        ("user::age::hours::paid\nann::30::40::1\nbo::20::5::0\n", {}),
        ("Hours;AGE;note;user\n40;30;x; ann \n5;20,0;y;bo\n", {}),
        ("40::ann::30\n5::bo::20\n", {"column_names": ["hours", "user", "age"]}),
        ("who,age,hours\nann,30,40\nbo,20,5\n", {"client_column": "who"}),
        ("user,age,hours\nann,NA,40\nbo,20,5\n", {"missing": "NA", "fill_empty": "age=30"}),
        ('{"user": "ann", "age": 30, "hours": 40}\n{"user": "bo", "age": 20, "hours": 5}\n', {}),
    ],
)
def test_other_layouts_give_the_same_predictions(people, text, options):
    _, rows = predicted(people, text, **options)
    assert_last_columns(rows, for_people(people, ("ann", 30, 40), ("bo", 20, 5)))


@pytest.mark.parametrize("text", ["30::40\n20::5\n", "1::ann::30::40::1\n2::bo::20::5::0\n"])
def test_a_table_with_no_header_and_other_columns_is_refused(people, text):
    with pytest.raises(errors.InputError, match="Give --column_names with the columns"):
        predicted(people, text)


def test_a_store_remembers_its_layout_for_the_runs_on_it():
    pathlib.Path("train.txt").write_text("a:1:2:3\nb:0:?:1\n")
    layout = {"column_names": ["user", "p1", "p2", "label"], "delimiter": ":", "missing": ["?"]}
    cells = {"client_column": "user", "fill_empty": ["7"]}
    store = partition("train.txt", "store", DataOptions(**layout, **cells))
    reading = {"columns": ["p1+p2,label"], "batch_size": 2}
    run = run_rounds(linear_package(), store, 0, "run", pipeline_options=INLINE, **reading)
    storage.delete(store)
    found = table_options.TrainingTable.of(run, 0).options_for_all(
        discovery.find(["train.txt"], []), DataOptions()
    )
    assert found == DataOptions(**layout, **cells, **reading)
    assert_last_columns(predicted(run, "1:?\n3:4\n")[1], for_points(run, [[1, 7], [3, 4]]))
    with pytest.raises(errors.InputError, match="Give --column_names"):
        predicted(run, "1:2:3\n4:5:6\n")  # It may lack the id or the label.


@pytest.mark.parametrize("columns", [(), "p*,label", "p1+p2,label", "p1+p2", "0=p1+p2"])
def test_the_columns_are_trainings_though_the_label_is_absent(linear, columns):
    header, rows = predicted(linear, "p2,price,p1\n2,9,1\n-4,9,3\n", columns=columns)
    assert header == ["p2", "price", "p1", "prediction"]
    assert_last_columns(rows, for_points(linear, [[1, 2], [3, -4]]))


def test_other_columns_are_taken_only_when_they_are_named(linear):
    with pytest.raises(errors.InputError, match=r"new\.csv has no column 'p2'.*--columns"):
        predicted(linear, "p1,p3\n1,2\n")
    assert_last_columns(
        predicted(linear, "a,b\n1,2\n", columns="b+a")[1], for_points(linear, [[2, 1]])
    )


def test_a_round_can_be_chosen(linear):
    _, rows = predicted(linear, "p1,p2\n1,2\n", round=1)
    assert_last_columns(rows, for_points(linear, [[1, 2]], round=1))
    assert for_points(linear, [[1, 2]], round=1) != for_points(linear, [[1, 2]])


def test_cells_stay_as_they_were_and_formulas_stay_text(linear, caplog):
    text = 'id,=note,p1,p2,Prediction\n007,=1+1,-1.50,+2,old\n1e3,"a,""b""\nc",1,2, e\u0301 \n'
    header, rows = predicted(linear, text)
    assert header == ["id", "'=note", "p1", "p2", "Prediction", "prediction2"]
    assert [row[:-1] for row in rows] == [
        ["007", "'=1+1", "-1.50", "+2", "old"],
        ["1e3", 'a,"b"\nc', "1", "2", " e\u0301 "],
    ]
    assert "start at 'prediction2'" in caplog.text


def test_parquet_keeps_its_types(linear, monkeypatch):
    monkeypatch.setattr(sorting, "PART_BYTES", 100)
    columns = {
        "p1": pa.array([1, 2, 3], pa.int8()),
        "p2": pa.array([0.5, -1, 0], pa.float64()),
        "kind": pa.array(["=a", "b", None]).dictionary_encode(),
        "place": [{"x": 1, "name": "a"}, None, {"x": 2, "name": None}],
        "day": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
        "note": ["a", "", None],
    }
    table = pa.table(columns, metadata={"owner": "us"})
    pq.write_table(table, "new.parquet", row_group_size=2)
    predict(linear, "new.parquet", "out.parquet")
    written = pq.read_table("out.parquet")
    assert written.schema == table.schema.append(pa.field("prediction", pa.float32()))
    assert written.schema.metadata == table.schema.metadata
    assert written.drop_columns("prediction").to_pylist() == table.to_pylist()
    expected = for_points(linear, [[1, 0.5], [2, -1], [3, 0]])
    np.testing.assert_allclose(written["prediction"], expected[:, 0], rtol=1e-5)


def test_feather_and_workbooks_are_read_too(linear):
    feather.write_feather(pa.table({"id": ["007"], "p1": [1], "p2": [2.5]}), "a.feather")
    book = openpyxl.Workbook()
    for row in (["p2", "p1", "id"], [4.5, 3, "008"]):
        book.active.append(row)
    book.save("b.xlsx")
    predict(linear, ["a.feather", "b.xlsx"], "out.csv")
    _, *rows = read()
    assert [row[:3] for row in rows] == [["007", "1", "2.5"], ["008", "3", "4.5"]]
    assert_last_columns(rows, for_points(linear, [[1, 2.5], [3, 4.5]]))


def test_an_empty_cell_is_an_error_until_it_has_a_meaning(linear):
    text = "p1,p2,label\n1,2,\n,3,1\n4,5,\n"
    with pytest.raises(errors.InputError, match=r"line 3, column 'p1'.*--fill_empty.*--drop_empty"):
        predicted(linear, text)
    assert not os.path.exists("out.csv")
    _, rows = predicted(linear, text, drop_empty=["p1", "label"])
    assert rows.pop(1) == ["", "3", "1", ""]
    assert_last_columns(rows, for_points(linear, [[1, 2], [4, 5]]))


def test_a_row_of_empty_cells_keeps_its_place(linear):
    text = "p1,p2\n1,2\n,\n\n3,4\n,\n"
    assert [row[2] == "" for row in predicted(linear, text)[1]] == [False, True, False, True]
    assert len(predicted(linear, ",\n1,2\n", column_names="p1,p2")[1]) == 2
    _, rows = predicted(linear, text + "Total,6\n,\n", fill_empty="0", footer_rows=1)
    assert_last_columns(rows, for_points(linear, [[1, 2], [0, 0], [3, 4], [0, 0]]))


def test_a_failing_row_that_training_filters_out_gets_no_prediction(people, caplog):
    text = "user,age,hours\nann,-1,2\nann,30,2\nbo,?,9\nbo,-1,8\ncy,20,40\n"
    _, rows = predicted(people, text)
    assert [row[-1] == "" for row in rows] == [True, False, True, True, False]
    assert_last_columns(rows[1::3], for_people(people, ("ann", 30, 2), ("cy", 20, 40)))
    assert "3 of the rows got no prediction. The first is new.csv, line 2" in caplog.text


def test_a_table_with_no_rows_gives_a_file_with_none(linear):
    assert predicted(linear, "p1,p2\n") == (["p1", "p2", "prediction"], [])
    pq.write_table(pa.table({"p1": [1], "p2": [2]})[:0], "new.parquet")
    assert predict(linear, "new.parquet", "out.parquet").rows == 0
    assert pq.read_schema("out.parquet").names == ["p1", "p2", "prediction"]
    with pytest.raises(errors.InputError, match="The table is empty"):
        predicted(linear, "")


@pytest.mark.parametrize(
    ("age", "error", "message"),
    [
        ("-1", errors.RunError, r"new\.csv, line 40: the model fails on this row.*so young"),
        ("old", errors.InputError, r"new\.csv, line 40, column 'age': 'old' is not a number"),
    ],
)
def test_a_bad_row_is_named_and_the_earlier_output_stays(people, age, error, message):
    pathlib.Path("out.csv").write_text("earlier")
    rows = ["a,?,1\n", *["a,30,1\n"] * 37, f"a,{age},9\n", *["a,30,1\n"] * 9]
    with pytest.raises(error, match=message):
        predicted(people, "".join(["user,age,hours\n", *rows]))
    assert read() == [["earlier"]]
    assert sorted(os.listdir()) == ["new.csv", "out.csv"]


@pytest.mark.parametrize("runner", [INLINE, ["--direct_num_workers=2"]], ids=["inline", "beam"])
def test_many_files_and_pieces_keep_their_order_in_a_bucket(linear, monkeypatch, runner, s3):
    monkeypatch.setattr(steps, "PIECE_ROWS", 7)
    monkeypatch.setattr(model, "_MAX_CALL_ROWS", 2)
    x, folder = np.random.default_rng(0).integers(-9, 9, (60, 2)), s3.new_folder()
    gaps = np.isin(np.arange(60), [0, 6, *range(14, 21), 33, 59])
    cells = [("" if gap else a, b) for (a, b), gap in zip(x, gaps, strict=True)]
    first = "".join(f"{a},{b},n{n}\n" for n, (a, b) in enumerate(cells[:40]))
    storage.write_bytes(f"{folder}/in/part2.csv", f"p1,p2,note\n{first}".encode())
    second = "".join(f"{b}\t{a}\tz\n" for a, b in cells[40:])
    storage.write_bytes(f"{folder}/in/part10.tsv", f"P2\tp1\tother\n{second}".encode())
    out = f"{folder}/out.csv"
    written = predict(linear, f"{folder}/in", out, drop_empty="p1", pipeline_options=runner)
    assert (written.rows, written.rows_without_prediction) == (60, gaps.sum())
    assert storage.list_names(folder) == ["in", "out.csv"]
    storage.copy_file(out, "out.csv")
    header, *rows = read()
    assert header == ["p1", "p2", "note", "other", "prediction"]
    assert [row[2] or row[3] for row in rows] == [f"n{n}" for n in range(40)] + ["z"] * 20
    assert [row[4] == "" for row in rows] == gaps.tolist()
    assert_last_columns([row for row in rows if row[4]], for_points(linear, x[~gaps]))


def test_steps_that_run_twice_change_nothing(linear, monkeypatch):
    text = "p1,p2\n" + "".join(f"{n},1\n" for n in range(9))
    expected = predicted(linear, text)
    monkeypatch.setattr(steps, "PIECE_ROWS", 4)
    cut, predict_piece = steps.Steps.cut, steps.Steps.predict
    monkeypatch.setattr(steps.Steps, "cut", lambda *given: list(cut(*given)) and cut(*given))
    monkeypatch.setattr(
        steps.Steps, "predict", lambda *given: predict_piece(*given) and predict_piece(*given)
    )
    assert predicted(linear, text) == expected


def test_the_output_may_not_be_data(linear):
    os.mkdir("in")
    pathlib.Path("in/a.csv").write_text("p1,p2\n1,2\n")
    os.symlink("in", "link")
    for out in ("in/a.csv", "link/../link/a.csv", linear.settings.data_sources[0]):
        with pytest.raises(errors.InputError, match="--out would replace"):
            predict(linear, "in/a.csv", out)
    for data, out in [("in", "in/b/out.csv"), ("in/*.csv", "link/o.csv"), ("**/*.csv", "o.csv")]:
        with pytest.raises(errors.InputError, match="--out lies among the tables"):
            predict(linear, data, out)
    assert predict(linear, "in/*.csv", "in/out.parquet").rows == 1
    assert read("in/a.csv") == [["p1", "p2"], ["1", "2"]]


def test_a_store_and_an_object_are_no_tables(linear):
    with pytest.raises(errors.InputError, match="is a client store, whose rows"):
        predict(linear, f"{linear.path}/data", "out.csv")
    with pytest.raises(errors.InputError, match="Save the rows as CSV or Parquet"):
        predict(linear, {"a": [1]}, "out.csv")


def test_a_run_on_a_python_object_says_what_the_table_must_hold(caplog):
    run = run_rounds(linear_package(), programs.examples(2), 0, "run", pipeline_options=INLINE)
    with pytest.raises(errors.InputError, match="say which column it takes"):
        predicted(run, "a,b\n1,2\n")
    assert_last_columns(predicted(run, "a,b\n1,2\n", columns="a+b")[1], for_points(run, [[1, 2]]))
    assert "must hold the values that the object gave" in caplog.text


def test_a_run_of_the_first_release_is_refused_with_a_way_on():
    with pytest.raises(errors.InputError, match=r"release 0\.1\.0.*--initial_state"):
        predict(released.RELEASED, "new.csv", "out.csv")
    mapreduce.Package.from_process(released.fed_avg()).save("package")
    pathlib.Path("t.csv").write_text("user,a,b,y\nann,1,2,3\n")
    command = "run package --data t.csv --client_column user --columns x=a+b --batch_size 3"
    command = [*command.split(), "--rounds", "0", "--out", "new", *INLINE]
    assert main.main(command) == 2
    assert main.main([*command, "--initial_state", str(released.RELEASED)]) == 0
    assert_last_columns(predicted("new", "a,b\n1,2\n")[1], [[1, 2]] @ released.by_hand(2))


def test_rows_are_freed_without_waiting_for_the_garbage_collector(linear):
    gc.collect()
    gc.disable()
    try:
        before = pa.total_allocated_bytes()
        predicted(linear, "p1,p2\n" + "1,2\n" * 10_000)
        assert pa.total_allocated_bytes() - before < 10_000
    finally:
        gc.enable()


@pytest.mark.slow
def test_a_run_with_state_at_the_clients_uses_the_servers_model(caplog):
    sgd = small_models.optimizers.build_sgdm(0.1)
    process = small_models.algorithms.build_scaffold(small_models.linear_keras, sgd)
    run = run_rounds(process, programs.examples(2), 1, "run", pipeline_options=INLINE)
    assert_last_columns(predicted(run, "a,b\n1,2\n", columns="a+b")[1], for_points(run, [[1, 2]]))
    assert "those of the server's model" in caplog.text


@pytest.mark.slow
def test_a_kill_leaves_no_file_and_the_next_call_clears_up(linear):
    pathlib.Path("big.csv").write_text("p1,p2\n" + "1,2\n" * 1_000_000)
    words = ["predict", linear.path, "--data=big.csv", "--out=o/out.csv"]
    with subprocess.Popen([sys.executable, "-m", "tfbackend", *words]) as process:
        while process.poll() is None and not list(pathlib.Path().glob("o/.*/predictions/*")):
            time.sleep(0.01)
        process.kill()
    assert [name[0] for name in os.listdir("o")] == ["."]
    pathlib.Path("small.csv").write_text("p1,p2\n1,2\n")
    predict(linear, "small.csv", "o/out.csv")
    assert os.listdir("o") == ["out.csv"]
