"""`tfbackend report` and `--tensorboard`, on real runs."""

import pytest
from tensorboard.backend.event_processing import event_accumulator

from tests.bucket import Bucket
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


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_tensorboard_reads_each_round_of_a_resumed_run_once(tmp_path, in_a_bucket):
    out = Bucket.new_folder() if in_a_bucket else str(tmp_path / "run")
    run(programs.running_total, 1, out)
    for rounds in (3, 4):
        run(programs.running_total, rounds, out, on_round=tensorboard.ScalarWriter(out).update)

    (name,) = storage.list_names(storage.join(out, "tensorboard"))
    storage.copy_file(storage.join(out, "tensorboard", name), tmp_path / "logs" / name)
    reader = event_accumulator.EventAccumulator(str(tmp_path / "logs")).Reload()
    assert sorted(reader.Tags()["scalars"]) == ["clients", "output/total", "seconds"]
    totals = [(event.step, event.value) for event in reader.Scalars("output/total")]
    assert totals == [(1, 10), (2, 10), (3, 10), (4, 10)]  # 1, 1 + 2, and 1 + 2 + 3.
