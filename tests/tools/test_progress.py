import io
import itertools
import sys
import types

from tfbackend.runs.directory import Commit
from tfbackend.runs.held_out import best
from tfbackend.tools import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def record(number, **fields):
    output = {"train": {"num_examples": 9, "loss": 1 / number}}
    return {"round": number, "clients": 3, "seconds": 0.5, "output": output, **fields}


def set_clock(monkeypatch, step):
    clock = types.SimpleNamespace(monotonic=itertools.count(0, step).__next__)
    monkeypatch.setattr(progress, "time", clock)


def test_off_a_terminal_each_round_is_a_plain_line(capsys, monkeypatch):
    set_clock(monkeypatch, step=2)
    with progress.Progress(total=5, done=1) as shown:
        shown.update(record(2))
        shown.update(record(3, eval={"loss": 0.75}, failed_clients=1))
        shown.update(record(5, privacy={"epsilon": "unknown"}))
    assert capsys.readouterr() == (
        "",
        "round 2/5: 3 clients, loss 0.5\n"
        "round 3/5: 3 clients, loss 0.3333 (eval 0.75), 1 failed, 4 s left\n"
        "round 5/5: 3 clients, loss 0.2, epsilon unknown\n",
    )


def test_a_long_run_does_not_flood_the_log(capsys, monkeypatch):
    set_clock(monkeypatch, step=0.01)
    with progress.Progress(total=5000) as shown:
        for number in range(1, 5001):
            shown.update(record(number))
    rounds = [line.partition("/")[0] for line in capsys.readouterr().err.splitlines()]
    assert rounds == [f"round {number}" for number in (1, *range(50, 5001, 50))]


def test_on_a_terminal_the_bar_keeps_the_newest_evaluation(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.Progress(total=4, done=2) as shown:
        shown.update(record(3, eval={"loss": 0.75}))
        assert "| ? left" in terminal.getvalue().split("\r")[-1]
        shown.update(record(4))
    final = terminal.getvalue().split("\r")[-1]
    assert final.startswith("round 4/4 |")
    assert "left, loss 0.25 (eval 0.75)" in final


def test_a_name_cannot_move_the_cursor(capsys):
    with progress.Progress(total=1) as shown:
        shown.update(record(1, output={"a\x1b[2J\nb": 1}))
    assert capsys.readouterr().err == "round 1/1: 3 clients, 'a\\x1b[2J\\nb' 1\n"


def summary(capsys, records, has_model):
    commits = [Commit(each, "checkpoint.npz") for each in records]
    run = types.SimpleNamespace(
        path="my run", records=records, best=lambda: best.find(commits, None, kept=[1, 2])
    )
    run.privacy = records[-1].get("privacy") if records else None
    progress.print_summary(run, has_model)
    return capsys.readouterr().out.splitlines()


def test_the_summary_of_training_suggests_the_export(capsys):
    privacy = {"epsilon": 1.25, "delta": 1e-5, "sampling": "poisson", "not_private": ["metrics"]}
    records = [record(1, eval={"loss": 2.0}, failed_clients=2), record(2, privacy=privacy)]
    assert summary(capsys, records, has_model=True) == [
        "2 rounds in 1 s, saved in my run",
        "  loss            0.5",
        "  eval loss       2 (round 1)",
        "  failed clients  2",
        "  epsilon         1.25 at delta 1e-05 (sampling: poisson)",
        "  not private     metrics",
        "  best round      1, with the lowest held-out loss of 1 evaluated round, 2",
        "Report: my run/report.html",
        "Next: tfbackend export 'my run' --out saved_model",
    ]


def test_the_summary_of_a_histogram_shows_its_start(capsys):
    lines = summary(capsys, [record(1, output={"counts": list(range(100))})], has_model=False)
    assert lines[1].startswith("  counts  [0, 1, 2, ")
    assert lines[1].endswith("...")
    assert lines[-1] == "Next: tfbackend describe 'my run'"


def test_every_metric_of_the_user_s_is_shown_and_no_loss_over_no_examples(capsys):
    def learning(number, rejected, **train):
        return record(
            number, output={"client_work": {"train": train, "rejected_clients": rejected}}
        )

    records = [
        learning(1, 1, auc=0.75, loss=2.0, num_examples=5),
        learning(2, 3, auc=0.0, loss=0.0, num_examples=0),
    ]
    assert summary(capsys, records[:1], True)[1:3] == [
        "  loss              2",
        "  auc               0.75",
    ]
    assert summary(capsys, records, True)[1].startswith("  no client trained  in 1 round, the last")
    with progress.Progress(total=2) as shown:
        for each in records:
            shown.update(each)
    assert capsys.readouterr().err.splitlines() == [
        "round 1/2: 3 clients, loss 2, auc 0.75, 1 rejected",
        "round 2/2: 3 clients, no client trained, 3 rejected",
    ]
