"""`tfbackend report` and `--tensorboard`, on real runs."""

import pathlib
import shutil

import pytest
from tensorboard.backend.event_processing import event_accumulator

from tests.rounds import programs
from tfbackend import storage
from tfbackend.runs import driver
from tfbackend.tools import main, tensorboard


def run(program, rounds, out, **options):
    package = programs.package(program)
    driver.run_rounds(
        package, programs.numbers(3), rounds, out, pipeline_options=programs.INLINE, **options
    )


def test_the_report_draws_each_stage(tmp_path, capsys):
    run(programs.squared_deviations, 1, tmp_path)
    assert main.main(["report", str(tmp_path)]) == 0
    assert capsys.readouterr().out == f"Wrote {tmp_path / 'report.html'}\n"
    first, second = (tmp_path / "report.html").read_text("utf-8").split("Stage 2 of 2")
    assert "Stage 1 of 2" in first
    assert "<span>broadcast</span><span>4 bytes</span>" in second  # The mean, a float32.


def test_runs_are_compared_in_the_file_that_is_named(folder, capsys):
    run(programs.running_total, 1, "a", settings={"rate": 0.25, "width": 8})
    run(programs.running_total, 2, "b", settings={"rate": 0.5, "width": 8})
    shutil.copytree(pathlib.Path(__file__).parents[1] / "runs/released/run-v1", "old")
    assert main.main(["report", "a", "b", "--out", "pages/both.html"]) == 0
    differs, _, rest = (folder / "pages/both.html").read_text("utf-8").partition("<h2>Results")
    assert "<td>Setting rate</td><td>0.25</td><td>0.5</td>" in differs
    assert "Setting width" in rest and "Setting width" not in differs
    assert main.main(["report", "a", "old", "--out", "pages/both.html"]) == 0
    assert main.main(["report", "a", "--out", "one.html"]) == 0
    assert "<th>Setting rate</th><td>0.25</td>" in (folder / "one.html").read_text("utf-8")
    assert not (folder / "a" / "report.html").exists()

    for out, message in [
        ("", "Add --out"),
        ("--out b", "not a folder"),
        ("--out b/run.json", "left"),
    ]:
        assert main.main(["report", "a", "b", *out.split()]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_tensorboard_reads_each_round_of_a_resumed_run_once(tmp_path, monkeypatch, in_a_bucket, s3):
    monkeypatch.setattr("tfbackend.program.event_files._MAX_COPIED_BYTES", 1)
    out = s3.new_folder() if in_a_bucket else str(tmp_path / "run")
    run(programs.running_total, 1, out)
    for rounds in (2, 4):
        run(programs.running_total, rounds, out, on_round=tensorboard.ScalarWriter(out).update)

    names = storage.list_names(storage.join(out, "tensorboard"))
    assert len(names) == (2 if in_a_bucket else 1)
    for name in names:
        storage.copy_file(storage.join(out, "tensorboard", name), tmp_path / "logs" / name)
    reader = event_accumulator.EventAccumulator(str(tmp_path / "logs")).Reload()
    assert sorted(reader.Tags()["scalars"]) == ["clients", "output/total", "seconds"]
    totals = [(event.step, event.value) for event in reader.Scalars("output/total")]
    assert totals == [(1, 10), (2, 10), (3, 10), (4, 10)]  # 1, 1 + 2, and 1 + 2 + 3.
