"""`tfbackend run`, in this process and, where signals or imports matter, in its own."""

import contextlib
import json
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import tensorflow as tf

import tfbackend as tff
from tests import processes
from tests.rounds import programs
from tfbackend.runs import reader
from tfbackend.tools import describe, main

PROGRAM = """
import keras, numpy as np, tensorflow as tf, tfbackend as tff

def model_fn():
    return tff.learning.models.from_keras_model(
        keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]),
        input_spec=(tf.TensorSpec([None, 1]), tf.TensorSpec([None, 1])),
        loss=keras.losses.MeanSquaredError(),
    )

def process():
    sgd = tff.learning.optimizers.build_sgdm(0.05)
    return tff.learning.algorithms.build_weighted_fed_avg(model_fn, sgd)

def evaluation():
    return tff.learning.algorithms.build_fed_eval(model_fn)
"""
TOTALS = "package --data numbers.csv --client_column user --out run"


def run(words):
    return main.main(["run", *words.split()])


def standing(facts):
    return facts["status"], facts["target_rounds"]


@pytest.fixture
def totals(folder):
    """A package and a table, whose rounds each add up to 6."""
    programs.package(programs.running_total).save(folder / "package")
    (folder / "numbers.csv").write_text("user,n\na,1\nb,2\na,3\n")
    return folder


@contextlib.contextmanager
def running(words):
    """The command in a process of its own, once it has committed a round."""
    command = [sys.executable, "-m", "tools.run", *words.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            while not (reader.is_run("run") and reader.load_run("run").rounds):
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.1)
            yield process
        finally:
            process.kill()


def test_a_seeded_program_trains_the_same_twice_with_evaluation_and_a_report(folder, capsys):
    (folder / "program.py").write_text(PROGRAM)
    (folder / "train.csv").write_text("user,x,y\na,1,2\nb,2,4\na,-1,-2\n")
    (folder / "test.csv").write_text("user,x,y\nc,3,6\n")
    common = "program.py:process --data train.csv --client_column user --columns x,y --batch_size 2"
    evaluation = "--eval program.py:evaluation --eval_data test.csv --eval_every 2 --tensorboard"
    assert run(f"{common} --seed 3 --rounds 4 --out one {evaluation}") == 0
    printed = capsys.readouterr()
    assert "round 4/4" in printed.err
    assert "4 rounds in" in printed.out
    assert (folder / "one" / "report.html").exists()
    assert list((folder / "one" / "tensorboard").iterdir())
    scores = [line["eval"] for line in programs.log("one") if "eval" in line]
    first, last = (s["client_work"]["eval"]["current_round_metrics"]["loss"] for s in scores)
    assert last < first

    assert run(f"{common} --seed 3 --rounds 4 --out two --runner=inline --xla=off") == 0
    programs.assert_same(reader.load_run("two").state(), reader.load_run("one").state())


def test_the_same_command_resumes_or_finds_nothing_to_do(totals, capsys):
    for rounds, news in ((2, "round 2/2"), (3, "after round 2"), (3, "Nothing to do")):
        assert run(f"{TOTALS} --rounds {rounds} --runner=inline") == 0
        assert news in capsys.readouterr().err
    assert reader.load_run("run").state() == 42

    (totals / "numbers.csv").write_text("user,n\na,1\n")
    assert run(f"{TOTALS} --rounds 4 --runner=inline") == 2
    assert "data differs.\nTo go on over the new data, add --new_data" in capsys.readouterr().err
    assert run(f"{TOTALS} --rounds 4 --runner=inline --new_data") == 0
    assert reader.load_run("run").state() == 85


def test_a_run_of_no_rounds_is_for_a_warm_start_only(totals, capsys):
    flags = f"{TOTALS} --runner inline"
    assert run(f"{flags} --rounds 0") == 2
    assert "unless there is --initial_state" in capsys.readouterr().err
    assert run(f"{flags} --rounds 2") == 0
    assert run(f"{flags} --rounds 0 --initial_state run --out renamed") == 0
    renamed = reader.load_run("renamed")
    assert renamed.rounds == 0 and renamed.state() == reader.load_run("run").state() != 0


def test_every_table_is_read_and_a_store_or_code_among_them_is_refused(totals, capsys):
    for name, number in (("b.csv", 10), ("c.csv", 100)):
        (totals / name).write_text(f"user,n\na,{number}\n")
    assert run(f"{TOTALS} --data b.csv c.csv ./b.csv --rounds 1 --runner=inline") == 0
    assert reader.load_run("run").state() == 116
    for other, message in (("run/data", "run/data is a client store"), ("d.py:d", "Python code")):
        assert run(f"package --data b.csv {other} --client_column user --rounds 1 --out two") == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "exit_status", "status", "rounds", "error"),
    [
        ("", 0, "finished", 2, ""),
        ("--data bad.csv", 1, "failed", 0, "client 'b' failed"),
        ("--data absent.csv", 2, "failed", 0, "no file or folder"),
        ("--sed 1", 2, "failed", 0, "Unknown flag"),
    ],
)
def test_json_is_one_object_however_the_command_ends(
    totals, capsys, flags, exit_status, status, rounds, error
):
    (totals / "bad.csv").write_text("user,n\nb,-2\n")
    assert run(f"{TOTALS} --rounds 2 --runner=inline --json {flags}") == exit_status
    result = json.loads(capsys.readouterr().out)
    assert (result["status"], result["rounds"]) == (status, rounds)
    assert error in (result["error"] or "")


def test_a_cell_cannot_reach_the_terminal_through_an_error(folder, capsys):
    rows = tff.SequenceType({"s": np.str_})
    parse = tff.tensorflow.computation(
        lambda data: data.reduce(0.0, lambda total, row: total + tf.strings.to_number(row["s"])),
        rows,
    )
    total = tff.federated_computation(
        lambda data: tff.federated_sum(tff.federated_map(parse, data)),
        tff.FederatedType(rows, tff.CLIENTS),
    )
    programs.Package.from_process(total).save("package")
    (folder / "numbers.csv").write_text("user,s\na,\x1b[2Jhello\n")
    assert run(f"{TOTALS} --rounds 1 --runner=inline") == 1
    printed = capsys.readouterr().err
    assert "\x1b" not in printed
    assert "\\x1b[2Jhello" in printed


@pytest.mark.slow
def test_json_stays_alone_on_stdout_whatever_the_program_prints(totals):
    (totals / "noisy.py").write_text(
        "import atexit, ctypes, os, sys\n"
        "print('python'); os.system('echo child'); sys.__stdout__.write('kept\\n')\n"
        "ctypes.CDLL(None).puts(b'native'); atexit.register(print, 'at exit')\n"
        "clients = {'a': [1]}\n"
    )
    words = "package --data noisy.py:clients --rounds 1 --out run --runner inline --json"
    command = [sys.executable, "-m", "tools.run", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert standing(json.loads(done.stdout)) == ("finished", 1)
    assert {"python", "child", "kept", "native", "at exit"} <= set(done.stderr.splitlines())


@pytest.mark.slow
def test_a_launch_that_is_killed_does_not_stay_running(totals):
    with running(f"{TOTALS} --rounds 100000 --runner=inline") as process:
        process.kill()
        process.wait()
    assert standing(describe.describe("run")) == ("stopped", 100000)


def test_a_failed_round_exits_with_1_and_no_traceback(totals, capfd):
    (totals / "numbers.csv").write_text("user,n\na,1\nb,-2\n")
    assert run(f"{TOTALS} --rounds 1") == 1
    printed = capfd.readouterr().err
    assert "Round 1 failed. The work of client 'b' failed" in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--eval_every 2", "--eval_every needs clients"),
        ("--eval package", "add --holdout or --eval_data"),
        ("--disable_meta_optimizer", "already optimised"),
        ("--clients_per_round 3", "the data has 2 clients"),
        ("--runner=DataflowRunner", "--project=PROJECT"),
        ("--runner=inline --s3_secret_access_key=x", "--s3_secret_access_key would have no effect"),
        ("--direct_num_wrokers=2", "--direct_num_workers?"),
    ],
)
def test_bad_flags_exit_with_2_and_write_nothing(totals, capsys, flags, message):
    assert run(f"{TOTALS} --rounds 1 {flags}") == 2
    assert message in capsys.readouterr().err
    assert not (totals / "run").exists()


@pytest.mark.parametrize(
    ("stop", "runner"),
    [
        (signal.SIGTERM, "FnApiRunner"),
        pytest.param(signal.SIGINT, "inline", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_signal_stops_the_run_cleanly_and_says_how_to_go_on(totals, stop, runner):
    with running(f"{TOTALS} --rounds 100000 --runner={runner} --json") as process:
        assert standing(describe.describe("run")) == ("running", 100000)
        process.send_signal(stop)
        result, printed = process.communicate(timeout=120)
    done = reader.load_run("run").rounds
    assert standing(json.loads(result)) == standing(describe.describe("run")) == ("stopped", 100000)
    assert json.loads(result)["rounds"] == done
    assert process.returncode == 1
    assert printed.endswith(f"saved up to round {done}. Run the same command to resume.\n")
    assert "Traceback" not in printed
    assert len(programs.log("run")) == done
    assert not (totals / "run" / "leases").exists()


@pytest.mark.slow
def test_a_run_outlives_a_worker_process(totals):
    workers = "--direct_num_workers=2 --direct_running_mode=multi_processing"
    assert main.main(["partition", "numbers.csv", "--client_column", "user", "--out", "store"]) == 0
    with running(f"package --data store --out run --rounds 20 {workers}") as process:
        family = psutil.Process(process.pid).children(recursive=True)
        next(child for child in family if not child.children()).kill()
        printed = process.communicate(timeout=120)[1]
    assert (process.returncode, reader.load_run("run").rounds) == (0, 20), printed
    assert printed.count("A worker died") == printed.count("Submitting the job again") == 1
    assert "Traceback" not in printed
    assert not psutil.wait_procs(family, timeout=30)[1]


@pytest.mark.slow
def test_an_inline_run_imports_no_beam(totals):
    script = (
        "import sys; from tfbackend.tools import main; "
        "sys.exit(main.main(sys.argv[1:]) or 'apache_beam' in sys.modules)"
    )
    words = f"run {TOTALS} --rounds 1 --runner=inline".split()
    subprocess.run(processes.fresh_python(script, *words), check=True, timeout=300)
