"""Small programs give the results that TensorFlow Federated 0.87.0 gave for them.

Each `case_<name>(tff)` in cases/<area>.py uses only the public API. Its recorded result is in
expected/<area>.json, where "$" names a dtype and shape or a container. Floats match to a relative
1e-4, all else exactly, and errors by their builtin base class. wire/ holds computations that TFF
serialized.
"""

import importlib
import itertools
import json
from pathlib import Path

import pytest

import tfbackend as tff
from tests.conformance import results, support
from tests.conformance.packaged import Packaged

HERE = Path(__file__).parent
EXPECTED = {
    path.stem: json.loads(path.read_text("utf-8")) for path in sorted(HERE.glob("expected/*.json"))
}
# These trace whole training processes, which takes seconds a case.
SLOW_AREAS = {"learning"}
# Each case of these runs again, with whatever it gives to `support.deployed` run from a package.
PACKAGED_AREAS = {
    "analytics",
    "compression",
    "datasets",
    "distributed_privacy",
    "mime",
    "programs",
    "reconstruction",
}


def _cases(area):
    module = importlib.import_module(f"tests.conformance.cases.{area}")
    return {
        name.removeprefix("case_"): case
        for name, case in vars(module).items()
        if name.startswith("case_")
    }


@pytest.mark.parametrize(
    ("area", "name"),
    [
        pytest.param(
            area,
            name,
            id=f"{area}/{name}",
            marks=[pytest.mark.slow] if area in SLOW_AREAS | PACKAGED_AREAS else [],
        )
        for area, recorded in EXPECTED.items()
        for name in recorded
    ],
)
def test_case(area, name, monkeypatch, tmp_path):
    def differences():
        got = results.normalise(tff, _cases(area)[name](tff))
        return list(results.differences(EXPECTED[area][name], got))

    programs, numbers = [], itertools.count()
    monkeypatch.setattr(support, "deployed", lambda program: programs.append(program) or program)
    assert differences() == []
    if programs and area in PACKAGED_AREAS:
        monkeypatch.setattr(
            support, "deployed", lambda program: Packaged(program, tmp_path / str(next(numbers)))
        )
        assert differences() == []


@pytest.mark.parametrize("area", [path.stem for path in sorted(HERE.glob("cases/*.py"))])
def test_every_case_has_a_recorded_result(area):
    assert sorted(_cases(area)) == sorted(EXPECTED[area])
