"""`--set`: its values, which function gets which, and what a run makes of them."""

import pytest

from tests.rounds import programs as small_programs
from tfbackend import errors
from tfbackend.runs import reader
from tfbackend.tools import describe, main, programs
from tfbackend.tools.shared_flags import set_flag

FUNCTIONS = """
def train(width, rate=0.1, shuffle=True): return locals()
def evaluate(width=1, threshold=0.5): return locals()
def anything(**options): return options
def clients(count=3, **options): return locals()
def positional(width, /): ...
built = 7
"""

SCALED = """
import numpy as np, tfbackend as tff

def process(scale=1, note=""):
    times = tff.tensorflow.computation(lambda x: x * scale, np.int32)
    return tff.federated_computation(
        lambda x: tff.federated_map(times, tff.federated_sum(x)),
        tff.FederatedType(np.int32, tff.CLIENTS),
    )

def clients(count=2):
    return {str(n): n for n in range(1, count + 1)}
"""


def settings(*words):
    flags = [word for setting in words for word in ("--set", setting)]
    return set_flag.settings(main.command_parser("package").parse(["p", "--out", "o", *flags]))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[("1e-3", 0.001), ("-2", -2), ("False", False), ("None", None), ("'7'", "7")],
        *[("64,32", (64, 32)), ("{'a': [1]}", {"a": [1]})],
        *[(text, text) for text in ("adam", "", "a=b", "007", "2024-10-12", "1#2", "{[]}", "f()")],
    ],
)
def test_a_value_is_a_literal_or_else_text(text, value):
    found = settings(f"name={text}")["name"]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["rate"], "NAME=VALUE"),
        (["a b=1"], "NAME=VALUE"),
        (["a=1", "a=2"], "a twice, as 1 and as 2"),
    ],
)
def test_a_setting_that_cannot_be_meant_is_refused(words, message):
    with pytest.raises(errors.InputError, match=message):
        settings(*words)


def test_each_function_gets_the_names_that_it_takes(folder):
    (folder / "f.py").write_text(FUNCTIONS)
    given = {"width": 8, "threshold": 0.9, "count": 5}
    loader = programs.Loader(given, ["f.py:train", "f.py:evaluate"], ["f.py:clients"])
    assert loader.program("f.py:train").value == {"width": 8, "rate": 0.1, "shuffle": True}
    assert loader.program("f.py:evaluate").value == {"width": 8, "threshold": 0.9}
    assert loader.data(["f.py:clients"]).value == {"count": 5, "options": {}}
    assert programs.Loader(given, ["f.py:anything"]).program("f.py:anything").value == given


@pytest.mark.parametrize(
    ("program", "given", "message"),
    [
        (
            "f.py:train",
            {"rat": 1},
            "rat. Did you mean rate?\nf.py:train takes width, rate, shuffle.",
        ),
        ("f.py:train", {"rat": 1}, "f.py:clients takes count."),
        ("f.py:train", {}, "Add --set width=VALUE."),
        ("f.py:train", {"width": 1, "shuffle": "false"}, "--set shuffle=False"),
        ("f.py:positional", {}, "by name only"),
        ("f.py:built", {"rate": 1}, "f.py:built is built already"),
        ("package", {"rate": 1}, "Give --set to `tfbackend package`"),
        ("absent", {"rate": 1}, "absent does not exist"),
    ],
)
def test_settings_that_do_not_fit_are_refused_with_the_fix(folder, program, given, message):
    (folder / "f.py").write_text(FUNCTIONS)
    small_programs.package(small_programs.running_total).save("package")
    with pytest.raises(errors.InputError) as raised:
        programs.Loader(given, [program], ["f.py:clients"]).program(program)
    assert message in str(raised.value)


def test_a_run_records_its_settings_and_resumes_only_with_them(folder, capsys):
    (folder / "s.py").write_text(SCALED)

    def run(flags, rounds=2):
        line = f"run s.py:process --data s.py:clients --out run --runner inline --rounds {rounds}"
        return main.main([*line.split(), *flags.split()])

    assert run("--set scale=10 --set count=3", rounds=1) == 0
    assert reader.load_run("run").output() == 60
    assert main.main(["describe", "run"]) == 0
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {"Program s.py:process", "Setting scale 10", "Setting note ''"} <= lines
    assert describe.describe("run")["data"][0]["sources"] == ["s.py:clients(count=3)"]

    for flags, difference in [
        ("--set count=3", "--set scale=10, and this launch has the default scale=1"),
        (
            "--set scale=10 --set count=3 --set note=x",
            "note='', and this launch has --set note='x'",
        ),
        ("--set scale=10", "clients of s.py:clients(count=3)"),
    ]:
        assert run(flags) == 2
        assert difference in capsys.readouterr().err
    assert run("--set scale=10 --set count=3 --set note=") == 0


@pytest.mark.slow
def test_the_other_commands_take_settings(folder, capsys):
    (folder / "s.py").write_text(SCALED)
    (folder / "t.csv").write_text("user,n\na,4\n")
    for line in [
        "package s.py:process --set scale=4 --out package",
        "package s.py:process --set scale=5 --out package",
        "run package --data s.py:clients --out run --runner inline --rounds 1",
        "verify s.py:process --set scale=5 --set count=4 --data s.py:clients --rounds 1",
        "partition t.csv --client_column user --package s.py:process --set scale=5 --out store",
    ]:
        assert main.main(line.split()) == 0
    assert reader.load_run("run").output() == 15
    assert reader.load_run("run").settings.program_settings == {"scale": 5}
    assert "1 round of 4 clients" in capsys.readouterr().out
    assert main.main(["package", "--next", "n.pb", "--set", "scale=5", "--out", "other"]) == 2
    assert "Protos are built already" in capsys.readouterr().err
