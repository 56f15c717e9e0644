import sys

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A user's working folder. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    shadowed = ("tools", "mapreduce", "beam_pipelines")
    for name in [name for name in sys.modules if name.partition(".")[0] in shadowed]:
        monkeypatch.delitem(sys.modules, name)
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        origin = str(vars(sys.modules[name]).get("__file__"))
        if name.partition(".")[0] in shadowed or origin.startswith(str(tmp_path)):
            del sys.modules[name]
