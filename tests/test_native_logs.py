"""What TensorFlow logs while it loads obeys TF_CPP_MIN_LOG_LEVEL, and nothing else is hidden."""

import os
import subprocess
import sys

import pytest

PREAMBLE = "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR"
INFO = "I0000 00:00:1700000000.000001    11 port.cc:153] a notice"
WARNING = "W0000 00:00:1700000000.000002    11 placer.cc:177] a warning"
ERROR = "E0000 00:00:1700000000.000003    11 cuda_dnn.cc:8579] an error"
OTHER = "Intel's library says something else"
LINES = [PREAMBLE, INFO, WARNING, OTHER, ERROR]

QUIET = "from tfbackend import native_logs; native_logs.quieten()\n"


def stderr_of(folder, *words, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run(
        [sys.executable, *words],
        cwd=folder,
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )
    return result.stderr.splitlines()


def write_noisy_module(path, ending=""):
    text = "".join(f"{line}\n" for line in LINES).encode()
    path.write_text(f"import os\nos.write(2, {text!r})\n{ending}")


@pytest.mark.parametrize(
    ("variables", "shown"),
    [
        ({}, [OTHER]),
        ({"TF_CPP_MIN_LOG_LEVEL": "2"}, [OTHER, ERROR]),
        ({"TF_CPP_MIN_LOG_LEVEL": "1"}, [WARNING, OTHER, ERROR]),
        ({"TF_CPP_MIN_LOG_LEVEL": "0"}, LINES),
    ],
)
def test_the_level_decides_what_an_import_shows(tmp_path, variables, shown):
    write_noisy_module(tmp_path / "tensorflow.py")
    assert stderr_of(tmp_path, "-c", QUIET + "import tensorflow", **variables) == shown


def test_a_program_may_set_the_level_before_its_import(tmp_path):
    write_noisy_module(tmp_path / "tensorflow.py")
    program = "import os; os.environ['TF_CPP_MIN_LOG_LEVEL'] = '0'; import tensorflow"
    assert stderr_of(tmp_path, "-c", QUIET + program) == LINES


def test_other_imports_are_left_alone(tmp_path):
    write_noisy_module(tmp_path / "mine.py")
    assert stderr_of(tmp_path, "-c", QUIET + "import mine") == LINES


def test_an_import_that_fails_keeps_its_output_and_its_error(tmp_path):
    write_noisy_module(tmp_path / "tensorflow.py", "raise ImportError('no such library')")
    lines = stderr_of(tmp_path, "-c", QUIET + "import tensorflow")
    assert (lines[0], lines[-1]) == (OTHER, "ImportError: no such library")


def test_a_command_hides_the_notice_that_onednn_is_on(tmp_path):
    (tmp_path / "program.py").write_text("import tensorflow as _tf")
    command = ["-m", "tfbackend", "package", "program.py:absent", "--out", "out"]
    lines = stderr_of(tmp_path, *command, TF_ENABLE_ONEDNN_OPTS="1")
    assert lines == ["program.py defines no 'absent'. It has: nothing."]
