import difflib
import inspect

from tests import public_surface


def test_the_public_surface_is_as_listed():
    saved = public_surface.SAVED.read_text(encoding="utf-8").splitlines()
    changes = list(difflib.unified_diff(saved, list(public_surface.lines()), lineterm=""))
    assert not changes, "\n".join(
        ["If you mean this, run `python -m tests.public_surface`:", *changes]
    )


def test_public_names_have_docstrings():
    def is_bare(name, value):
        text = value.__doc__ or ""
        is_generated = text.startswith(f"{name.rpartition('.')[2]}(")  # As a dataclass's is.
        return not text.strip() or is_generated

    documentable = [
        (name, value)
        for name, value in public_surface.exported()
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value)
    ]
    assert [name for name, value in documentable if is_bare(name, value)] == []
