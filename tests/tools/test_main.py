"""What every command has in common: help, exit statuses, and a few useful lines for bad input."""

import os
import subprocess
import sys

import pytest

import tfbackend
from tfbackend import errors
from tfbackend.tools import main, report

FILES = {
    "rows.csv": "user,n\na,1\nb,2\n",
    "raises.py": "def fail():\n    return 1 / 0\n\nvalue = fail()\n",
    "wrong.py": "value = 42\n",
    "good.py": """
import collections, numpy as np, tfbackend as tff

@tff.federated_computation(tff.FederatedType(np.int32, tff.CLIENTS))
def total(values):
    return tff.federated_sum(values)

def untyped():
    @tff.federated_computation(tff.FederatedType(np.int32, tff.SERVER))
    def total(value):
        return tff.federated_sum(value)

class Lazy(collections.UserDict):
    def __getitem__(self, client):
        raise RuntimeError("no such shard")

clients = Lazy(a=1)
""",
}
ROWS = "--data rows.csv --client_column user"
RUN = "--rounds 1 --out out --runner inline"

# `{}` stands for a path, or for a name in the user's code.
TAKE_CODE = [
    "package {} --out out",
    f"run {{}} {ROWS} {RUN}",
    f"run good.py:total --data {{}} {RUN}",
    f"run good.py:total {ROWS} {RUN} --eval {{}} --eval_data rows.csv",
    "partition rows.csv --client_column user --out out --package {}",
    f"verify {{}} {ROWS}",
    "verify good.py:total --data {}",
    "serve --port 0 --data_backend {}",
]
TAKE_A_FOLDER = [
    f"run {{}} {ROWS} {RUN}",
    f"run good.py:total {ROWS} {RUN} --initial_state {{}}",
    "describe {}",
    "export {} --out out",
    "report {}",
]
TAKE_A_FILE = [
    "package --next {} --out out",
    "package good.py:total --out out --grappler_config {}",
    f"run good.py:total --data {{}} --client_column user {RUN}",
    "partition {} --client_column user --out out",
    "verify good.py:total --data {} --client_column user",
    "serve --port 0 --tls_cert {0} --tls_key {0}",
]


@pytest.fixture
def refusal(folder, capsys):
    """Runs a line that must exit with 2, say little, and write nothing. Returns what it said."""
    for name, text in FILES.items():
        (folder / name).write_text(text)

    def run(line):
        status = main.main(line.split())
        printed, said = capsys.readouterr()
        assert (status, printed) == (2, ""), said
        assert 1 <= len(said.splitlines()) <= 12, said
        assert os.path.dirname(tfbackend.__file__) not in said
        assert set(os.listdir(folder)) - {"__pycache__"} == set(FILES)
        return said

    return run


@pytest.mark.parametrize("line", TAKE_CODE)
def test_a_missing_program_is_named(refusal, line):
    assert "no file absent.py" in refusal(line.format("absent.py:value"))


@pytest.mark.parametrize("line", TAKE_A_FOLDER + TAKE_A_FILE)
def test_a_missing_path_is_named(refusal, line):
    assert "absent" in refusal(line.format("absent"))


@pytest.mark.parametrize("line", TAKE_CODE)
def test_an_object_of_the_wrong_type_is_refused(refusal, line):
    said = refusal(line.format("wrong.py:value"))
    assert "int" in said or "wrong.py:value" in said


@pytest.mark.parametrize("line", TAKE_A_FOLDER)
def test_a_file_in_place_of_a_folder_is_named(refusal, line):
    assert "rows.csv" in refusal(line.format("rows.csv"))


@pytest.mark.parametrize("line", TAKE_A_FILE)
def test_a_file_of_the_wrong_kind_is_refused(refusal, line):
    said = refusal(line.format("raises.py"))
    assert "raises.py" in said or "TLS" in said


@pytest.mark.parametrize("line", TAKE_CODE)
def test_a_program_that_raises_on_import_shows_its_frames(refusal, line):
    said = refusal(line.format("raises.py:value"))
    assert 'raises.py", line 4, in <module>' in said
    assert 'raises.py", line 2, in fail' in said
    assert "ZeroDivisionError: division by zero" in said


def test_a_type_error_shows_the_user_s_line(refusal):
    said = refusal("package good.py:untyped --out out")
    assert "return tff.federated_sum(value)" in said
    assert "\nTypeError: " in said


def test_an_error_in_the_user_s_data_loader_shows_its_frame(refusal):
    said = refusal(f"run good.py:total --data good.py:clients {RUN}")
    assert "in __getitem__" in said
    assert "no such shard" in said


@pytest.mark.parametrize("command", main.COMMANDS)
def test_a_misspelt_flag_gets_a_suggestion(refusal, command):
    flag = max(main.command_parser(command).flags, key=len)
    assert f"Did you mean {flag}?" in refusal(f"{command} {flag[:3]}{flag[4:]}")


def test_a_misspelt_command_gets_a_suggestion(refusal):
    assert "Did you mean package?" in refusal("pakage")


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (errors.RunError("Round 3 failed."), 1, "Round 3 failed.\n"),
        (KeyboardInterrupt(), 1, "Interrupted.\n"),
        (OSError(28, "No space left on device", "out"), 1, "No space left on device: out\n"),
        (PermissionError(13, "Permission denied", "out"), 2, "Permission denied: out\n"),
    ],
)
def test_an_error_becomes_a_line_and_a_status(monkeypatch, capsys, error, status, said):
    def fail(args):
        raise error

    monkeypatch.setattr(report, "execute", fail)
    assert main.main(["report", "run"]) == status
    assert capsys.readouterr() == ("", said)


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("command", main.COMMANDS)
def test_a_command_is_a_module_too_and_its_help_imports_nothing_heavy(command):
    result = python("-X", "importtime", "-m", f"tools.{command}", "--help")
    assert result.returncode == 0
    assert result.stdout.startswith(f"usage: tfbackend {command} ")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert imported.isdisjoint(["tensorflow", "apache_beam", "matplotlib", "pyarrow", "numpy"])


def test_the_user_s_log_is_shown_and_a_library_s_is_not(folder):
    (folder / "site-packages").mkdir()
    (folder / "site-packages" / "library.py").write_text("import logging\nlogging.warning('noise')")
    (folder / "program.py").write_text(
        "import logging, sys\n"
        "sys.path.append('site-packages')\n"
        "import library\n"
        "logging.warning('mine')\n"
    )
    result = python("-m", "tfbackend", "package", "program.py:absent", "--out", "out")
    assert result.stderr.splitlines() == [
        "mine",
        "program.py defines no 'absent'. It has: nothing.",
    ]


def test_the_overview_lists_the_commands():
    assert python("-m", "tfbackend", "--version").stdout == f"tfbackend {tfbackend.__version__}\n"
    overview = python("-m", "tfbackend", "--help").stdout
    assert all(f"\n  {command} " in overview for command in main.COMMANDS)
