"""`evaluate` and its command, against pandas."""

import functools
import html
import json
import pathlib
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import beam_pipelines
import tfbackend as tff
from beam_pipelines import DataOptions, load_run, partition, run_rounds
from tests.learning.small_models import SPEC, algorithms, linear_functional, linear_network, wrap
from tests.runs import test_same_program as released
from tests.scoring import evaluated
from tests.scoring.evaluated import INLINE, SGD, assert_spread, by_user, table, weights_of
from tfbackend import errors, storage
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.spread import files
from tfbackend.tools import main

pytestmark = pytest.mark.usefixtures("in_own_folder")

evaluate = functools.partial(beam_pipelines.evaluate, xla=False)  # XLA takes seconds to compile.


@pytest.fixture
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(frame, path="test.csv"):
    frame.to_csv(path, index=False)
    return str(path)


def trained(program, folder=pathlib.Path(), frame=None, **options):
    data = saved(table() if frame is None else frame, folder / "train.csv")
    options = {"client_column": "user", "pipeline_options": INLINE, "seed": 1} | options
    return run_rounds(program, data, 2, folder / "run", xla=False, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    return trained(evaluated.training(), folder, holdout=0.4, fill_empty=["b=0.5"])


def assert_figures(written, expected):
    written = written.set_index("client")
    assert list(written.index) == list(expected.index)
    np.testing.assert_allclose(written[expected.columns], expected, rtol=1e-4, atol=1e-6)


def test_figures_and_their_spread_equal_those_of_pandas(run, caplog):
    frame = table(41, seed=1, prefix="new")
    gaps = frame.assign(b=frame.b.mask(frame.index % 7 == 0))
    result = evaluate(run.path, saved(gaps), per_client="clients.csv", round=1, shards=3)
    filled, weights = gaps.fillna(0.5), weights_of(run, 1)
    expected = by_user(filled, weights)
    assert_figures(pd.read_csv("clients.csv"), expected)
    assert_spread(result.spread, expected)
    worst = [each["client"] for each in result.spread["worst_tenth"]["worst"]]
    assert worst == list(expected.nlargest(5, "loss").index)
    assert result.metrics["loss"] == pytest.approx(evaluated.errors_of(filled, weights).loss.mean())
    assert (result.round, result.facts["trained_on_clients"], caplog.text) == (1, 0, "")
    assert not list(pathlib.Path(run.path).glob(".*"))


def test_a_run_keeps_the_spread_of_its_held_out_clients_out_of_its_log(run):
    expected = by_user(table(), weights_of(run)).loc[run.held_out_clients()]
    assert_spread(files.read_for_round(RunFolder(run.path), 2), expected)
    assert "sample" not in pathlib.Path(run.path, "metrics.jsonl").read_text()
    result = evaluate(run, held_out=True)
    assert_spread(result.spread, expected)
    logged = run.records[-1]["eval"]["client_work"]["eval"]["current_round_metrics"]
    assert result.metrics == pytest.approx(logged)


def test_the_command_shows_ids_as_text_and_no_loss_for_a_client_without_examples(run, capsys):
    ids = ["=1+1", "<b>bold</b>", "\x1b[2Jgone", "idle"]
    odd = pd.DataFrame({"user": ids, "a": 0, "b": 0, "y": [30, 20, 10, evaluated.UNLABELLED]})
    data = saved(pd.concat([table(), odd]))
    flags = ["--data", data, "--per_client", "clients.csv", "--xla=off"]
    assert main.main(["evaluate", run.path, *flags]) == 0
    out, err = capsys.readouterr()
    assert "worst tenth" in out and "=1+1" in out and "'\\x1b[2Jgone'" in out and "\x1b" not in out
    assert f"{33 - len(run.held_out_clients())} of these 37 clients were among those" in err
    lines = pathlib.Path("clients.csv").read_text().splitlines()
    assert lines[0] == "client,mae,loss,num_examples,num_batches"
    assert "idle,,,0,0" in lines and any(line.startswith("'=1+1,") for line in lines)
    page = pathlib.Path(run.path, "report.html").read_text()
    assert html.escape("<b>bold</b>") in page and "<b>bold" not in page
    assert f"Across {len(run.held_out_clients())} clients" in page and "Across 36 clients" in page


def test_failing_clients_are_named_and_may_be_left_out(run, capsys):
    frame = table(prefix="new")
    frame.loc[frame.user == "new07", "a"] = evaluated.BROKEN
    command = ["evaluate", run.path, "--data", saved(frame), "--per_client", "c.parquet", "--json"]
    command.append("--xla=off")
    assert main.main(command) == 1
    assert "client 'new07'" in capsys.readouterr().err and not pathlib.Path("c.parquet").exists()
    assert main.main([*command, "--max_failed_fraction", "0.1"]) == 0
    [failure] = json.loads(capsys.readouterr().out)["failures"]
    assert failure["client"] == "new07" and "a broken sensor" in failure["cause"]
    assert_figures(pd.read_parquet("c.parquet"), by_user(frame, weights_of(run)).drop("new07"))


def test_a_table_without_clients_gives_the_overall_metrics(run, caplog, monkeypatch):
    monkeypatch.setattr("tfbackend.scoring.evaluation.clients._GROUP_BYTES", 500)
    frame = table(seed=2)
    result = evaluate(run, saved(frame.drop(columns="user")))
    expected = evaluated.errors_of(frame, weights_of(run))
    assert result.metrics["mae"] == pytest.approx(expected.mae.mean(), rel=1e-5)
    assert result.spread is None and "lacks the column 'user'" in caplog.text
    with pytest.raises(errors.InputError, match="which --per_client needs"):
        evaluate(run, "test.csv", per_client="clients.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pipeline", "cause"),
    [
        (lambda rows: rows.take(3).map(evaluated.example).batch(2), "uses TakeDataset"),
        (lambda rows: rows.map(evaluated.example).batch(2, True), "drops each client's last"),
    ],
)
def test_a_table_without_clients_is_refused_where_they_matter(pipeline, cause):
    process = algorithms.build_fed_sgd(linear_functional())
    run = trained(evaluated.over_rows(process, pipeline))
    with pytest.raises(errors.InputError, match=cause):
        evaluate(run, saved(table().drop(columns="user")))


def test_bad_requests_are_refused_and_lose_nothing(run):
    data = saved(table())
    with pytest.raises(errors.InputError, match=r"--per_client would replace .*test\.csv"):
        evaluate(run, data, per_client=data)
    assert pd.read_csv(data).equals(table())
    with pytest.raises(errors.InputError, match="as --data, or add --held_out"):
        evaluate(run)
    with pytest.raises(errors.InputError, match="no column 'id'"):
        evaluate(run, data, client_column="id")
    with pytest.raises(errors.InputError, match="no example to evaluate"):
        evaluate(run, saved(table().assign(y=evaluated.UNLABELLED)))


def test_a_result_is_not_shown_for_another_checkpoint(run, tmp_path):
    folder = RunFolder(str(shutil.copytree(run.path, tmp_path / "copy")))
    files.write_evaluated(folder, {"round": 2})
    assert files.read_evaluated(folder) == {"round": 2}
    folder.commit({"round": 2}, [np.zeros(1)], None)
    assert files.read_evaluated(folder) is None


@pytest.mark.slow
def test_a_store_a_python_object_and_a_bucket_give_the_same_figures(run, s3):
    frame = table(40, seed=3)
    store = partition(saved(frame), "store", DataOptions(client_column="user"))
    clients = {
        user: rows[["a", "b", "y"]].to_dict("records") for user, rows in frame.groupby("user")
    }
    bucket = s3.new_folder()
    evaluate(run, clients, per_client="inline.csv", xla=True)
    options = {"pipeline_options": ["--runner=FnApiRunner"], "shards": 20, "scratch": bucket}
    evaluate(run, store, per_client=f"{bucket}/beam.csv", **options)
    pathlib.Path("beam.csv").write_bytes(storage.read_bytes(f"{bucket}/beam.csv"))
    assert storage.list_names(bucket) == ["beam.csv"]
    for path in ("inline.csv", "beam.csv"):
        assert_figures(pd.read_csv(path), by_user(frame, weights_of(run)))


def test_scoring_in_a_bucket_reads_a_table_once_and_uploads_only_its_result(run, s3):
    folder = s3.new_folder()
    for name in storage.file_sizes(run.path):
        storage.copy_file(storage.join(run.path, name), f"{folder}/run/{name}")
    for n in range(2):
        storage.write_bytes(f"{folder}/in/{n}.csv", table(seed=n).to_csv(index=False).encode())
    with s3.counting() as evaluating:
        evaluate(f"{folder}/run", f"{folder}/in")
    with s3.counting() as predicting:
        beam_pipelines.predict(f"{folder}/run", f"{folder}/in", f"{folder}/out.csv")
    for lines in (evaluating.lines, predicting.lines):
        assert sum(line.startswith("GET") and "/in/1.csv" in line for line in lines) == 1
        assert sum(line.startswith("PUT") for line in lines) == 1


def test_a_format_that_names_its_clients_needs_no_column_of_them(run):
    users = {user: rows[["a", "b", "y"]].to_dict("list") for user, rows in table(3).groupby("user")}
    pathlib.Path("leaf.json").write_text(json.dumps({"users": list(users), "user_data": users}))
    evaluate(run, "leaf.json", per_client="clients.csv")
    assert_figures(pd.read_csv("clients.csv"), by_user(table(3), weights_of(run)))


def test_a_model_with_no_metrics_is_judged_by_its_loss_on_the_columns_of_training():
    model = tff.learning.models.functional_model_from_keras(
        linear_network(), keras.losses.MeanSquaredError(), SPEC
    )
    frame = table().assign(**{"p,1": 2 * table().a, "p_2": table().b})
    options = {"columns": "p*,y", "batch_size": 3, "holdout": 0.4}
    run = trained(algorithms.build_fed_sgd(model, SGD), frame=frame, **options)
    expected = by_user(frame, weights_of(run, "best"))[["loss", "num_examples"]]
    other = frame.rename(columns={"y": "target"}).assign(p0=9).iloc[:, ::-1]
    evaluate(run, saved(other), round="best", per_client="clients.csv", columns="1=target")
    assert_figures(pd.read_csv("clients.csv"), expected)
    with pytest.raises(errors.InputError, match="no column 'p_2'"):
        evaluate(run, saved(frame.rename(columns={"p_2": "p_3"})))


def test_held_out_clients_are_known_to_be_unseen_once_the_store_is_gone(run, caplog):
    copy = shutil.copytree(run.path, "copy", ignore=shutil.ignore_patterns("data"))
    record = pathlib.Path(copy, "run.json")
    record.write_text(record.read_text().replace(run.settings.data, "gone"))
    result = evaluate(copy, saved(table()), held_out=True)
    assert (result.facts["trained_on_clients"], caplog.text) == (0, "")


def test_a_file_for_each_client(run):
    frame = table(3)
    pathlib.Path("users").mkdir()
    for user, rows in frame.groupby("user"):
        saved(rows.drop(columns="user"), f"users/{user}.csv")
    evaluate(run, "users", client_from_file=True, per_client="clients.csv")
    assert_figures(pd.read_csv("clients.csv"), by_user(frame, weights_of(run)))


@pytest.mark.slow
def test_each_known_client_has_its_own_head_and_a_new_one_the_mean():
    process = evaluated.over_rows(algorithms.build_personal_head(evaluated.model, SGD))
    first, frame = (each.replace({"u00": "0"}) for each in (table(), table(40, seed=4)))
    run = trained(process, frame=first, eval_data=saved(frame))
    heads = {user: list(own["head"].values()) for user, own in run.client_state().items()}
    users = frame.groupby("user")
    expected = pd.concat([by_user(rows, heads.get(u, weights_of(run))) for u, rows in users])
    evaluate(run, saved(frame), per_client="clients.csv")
    assert len(heads) == 33
    assert_figures(pd.read_csv("clients.csv"), expected)
    assert_spread(files.read_for_round(RunFolder(run.path), 2), expected)
    # A program that is run as it is gets the heads too.
    program = evaluated.over_rows(algorithms.build_personal_head_eval(evaluated.model))
    program.data_path = None
    result = evaluate(run, "test.csv", evaluation=program)
    loss = np.average(expected.loss, weights=expected.num_examples)
    assert (result.metrics["loss"], result.spread) == (pytest.approx(loss, rel=1e-5), None)
    with pytest.raises(errors.InputError, match="a part of the model to itself"):
        evaluate(run, saved(frame.drop(columns="user")))
    # The client that this makes up is called "0" too.
    result = evaluate(run, "test.csv", split="iid", num_clients=1)
    shared = evaluated.errors_of(frame, weights_of(run)).loss.mean()
    assert result.metrics["loss"] == pytest.approx(shared, rel=1e-5)


@pytest.mark.slow
def test_a_vector_gets_a_column_for_each_entry():
    class Signs(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="signs")
            self.counts = self.add_variable([2], "zeros")

        def update_state(self, labels, predictions, sample_weight=None):
            signs = tf.concat([labels < 0, labels >= 0], axis=1)
            self.counts.assign_add(tf.reduce_sum(tf.cast(signs, tf.float32), axis=0))

        def result(self):
            return {"counts": self.counts.value, "negative": self.counts[0]}

    process = algorithms.build_fed_sgd(lambda: wrap(linear_network(), metrics=[Signs()]))
    run = trained(evaluated.over_rows(process), holdout=0.3)
    result = evaluate(run, "train.csv", per_client="clients.csv")
    negative, others = (table().y < 0), (table().y >= 0)
    columns = {"signs/counts/0": negative, "signs/counts/1": others, "signs/negative": negative}
    assert_figures(pd.read_csv("clients.csv"), pd.DataFrame(columns).groupby(table().user).sum())
    assert list(result.spread["metrics"])[:2] == ["signs/negative", "loss"]


@pytest.mark.slow
def test_a_run_of_the_first_release_is_evaluated_with_a_program():
    run = shutil.copytree(released.RELEASED, "old")
    with pytest.raises(errors.InputError, match=r"release 0\.1\.0\.\n.*add --eval"):
        evaluate(run, released.CLIENTS)
    result = evaluate(run, released.CLIENTS, evaluation=released.fed_avg, per_client="c.csv")
    [kernel] = weights_of(load_run(run))
    losses = [np.mean((c["x"] @ kernel - c["y"]) ** 2) for c in released.CLIENTS.values()]
    np.testing.assert_allclose(pd.read_csv("c.csv").loss, losses, rtol=1e-5)
    assert result.facts["trained_on_clients"] == 2
