import importlib
import sys

import pytest

from tfbackend import errors
from tfbackend.tools import programs, user_frames


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def refusal(spec):
    with pytest.raises(errors.InputError) as raised:
        programs.load_object(spec)
    return user_frames.trace(raised.value) + str(raised.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("program.py:process", True),
        ("my project/a-b.py:process.next", True),
        (r"C:\work\program.py:process", True),
        ("models.digits:build", True),
        ("events.csv", False),
        ("gs://bucket/events", False),
        ("logs/12:30", False),
        ("runs/a:b", False),
    ],
)
def test_a_spec_is_told_from_a_path(text, expected):
    assert programs.is_spec(text) is expected


def test_a_file_runs_once_and_a_function_is_called(folder):
    write(folder, {"mine.py": "value = []\ndef build(unused=1):\n    return value\n"})
    assert programs.load_object("mine.py:build") is programs.load_object("./mine.py:value")
    assert programs.load_object("mine:value") is programs.load_object("mine.py:value")


def test_a_module_is_found_in_the_working_folder(folder):
    write(folder, {"mine/__init__.py": "", "mine/deep.py": "class Holder:\n    value = 7\n"})
    assert programs.load_object("mine.deep:Holder.value") == 7


def test_a_file_named_like_a_loaded_module_does_not_replace_it(folder):
    write(folder, {"json.py": "import json\nvalue = json.loads('3')\n"})
    assert programs.load_object("json.py:value") == 3
    assert hasattr(sys.modules["json"], "dumps")


def test_the_program_imports_siblings_named_like_our_packages(folder):
    importlib.import_module("tools.package")  # As under `python -m tools.package`.
    write(
        folder,
        {
            "app/tools/__init__.py": "",
            "app/tools/package.py": "a = 1",
            "app/beam_pipelines.py": "b = 2",
            "app/mapreduce/no_init.py": "c = 3",
            "app/program.py": (
                "from tools.package import a\n"
                "from beam_pipelines import b\n"
                "from mapreduce.no_init import c\n"
                "value = a, b, c\n"
            ),
        },
    )
    assert programs.load_object("app/program.py:value") == (1, 2, 3)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("program.py", "as in program.py:process"),
        ("progam.py:process", "There is no file progam.py. Did you mean program.py?"),
        ("program.py:proces", "defines no 'proces'. Did you mean process?"),
        ("program.py:zzz", "It has: process, round_of."),
        ("program.py:round_of", "needs arguments (missing a required argument: 'data')"),
        ("nowhere:process", "There is no module 'nowhere'"),
        ("script.py:process", 'if __name__ == "__main__"'),
        ("typo.py:process", 'typo.py", line 1'),
    ],
)
def test_a_wrong_name_is_refused_with_the_fix(folder, spec, message):
    write(
        folder,
        {
            "program.py": "import os\nprocess = 1\ndef round_of(data): ...\n",
            "script.py": "raise SystemExit(0)\n",
            "typo.py": "def (:\n",
        },
    )
    assert message in refusal(spec)


def test_an_error_shows_the_user_s_frames_and_no_others(folder):
    write(
        folder,
        {
            "settings.py": "import json\ndef read():\n    return json.loads('{')\n",
            "program.py": "import settings\nprocess = settings.read()\n",
        },
    )
    message = refusal("program.py:process")
    frames = [line for line in message.splitlines() if line.startswith("  File")]
    assert frames == [
        f'  File "{folder / "program.py"}", line 2, in <module>',
        f'  File "{folder / "settings.py"}", line 3, in read',
    ]
    assert "JSONDecodeError: Expecting property name" in message
