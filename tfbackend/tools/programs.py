"""Finds what a command's argument names: an object in the user's code, or a package."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
import importlib.util
import inspect
import itertools
import logging
import os
import pathlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from tfbackend import errors, storage, waits
from tfbackend.mapreduce import package_files
from tfbackend.runs.experiment import origins
from tfbackend.runs.experiment.origins import Built, Origin, Recipe
from tfbackend.tools import flags, user_frames

_LOGGER = logging.getLogger(__name__)

_DOTTED_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_SPEC = re.compile(rf"(?P<source>.+\.py|{_DOTTED_NAME}):(?P<name>{_DOTTED_NAME})")

# Our re-exports under common names. Nothing of ours imports them, so the user's may replace them.
_TOP_LEVEL_PACKAGES = ("tools", "mapreduce", "beam_pipelines")


def is_spec(text: str) -> bool:
    """Whether `text` has the form `file.py:name` or `module:name`, and is no existing path."""
    return _SPEC.fullmatch(text) is not None and not os.path.exists(text)


def load_object(spec: str) -> Any:
    """Imports what `file.py:name` or `module:name` names. A function is called for its result."""
    return _build(Recipe(spec, _find(spec), is_program=False), None).value


class Loader:
    """Loads a command's programs and data, and gives each function the settings that it takes.

    Args:
        settings: The values of `--set`. One that nothing takes is refused here.
        programs: Each PROGRAM or PACKAGE of the command, the main one first.
        data: Each of its DATA arguments.
    """

    def __init__(
        self, settings: Mapping[str, Any], programs: Sequence[str], data: Sequence[str] = ()
    ) -> None:
        self._settings = settings
        named = [(text, True) for text in programs] + [(text, False) for text in data]
        origins.check_known(settings, itertools.starmap(_recipe, named))
        if (
            settings
            and programs
            and not (main := _recipe(programs[0], is_program=True)).is_function
        ):
            _LOGGER.warning(
                "%s is built already, so --set changes only the other functions.", main.name
            )

    def program(self, spec: str) -> Built:
        """Imports a PROGRAM, which traces it."""
        with waits.on(f"Tracing {spec}"):
            return _build(Recipe(spec, _find(spec), is_program=True), self._settings)

    def package(self, source: str, grappler_config: Any = None) -> Built:
        """Loads a PACKAGE, or compiles a PROGRAM into one."""
        if _names_code(source):
            return self.compile(source, grappler_config)

        from tfbackend.mapreduce.package import Package

        return Built(Package.load(source), Origin.of_package(source))

    def compile(self, spec: str, grappler_config: Any = None) -> Built:
        """Compiles a PROGRAM."""
        program = self.program(spec)  # First, so that a wrong name need not wait for TensorFlow.

        from tfbackend.mapreduce.package import Package

        try:
            package = Package.from_process(program.value, grappler_config=grappler_config)
        except (TypeError, ValueError) as error:
            raise errors.InputError(f"Cannot package {spec}: {error}") from error
        return Built(package, program.origin)

    def data(self, texts: Sequence[str]) -> Built:
        """What a DATA argument stands for: the user's object, or else the paths."""
        first, *others = texts = list({storage.absolute(text): text for text in texts}.values())
        code = next(filter(_names_code, texts), None)
        if code is None:
            return Built([_Path(text) for text in texts] if others else first, Origin(first))
        if others:
            raise errors.InputError(
                f"{code} names Python code, which cannot be joined with other data. Give it "
                "alone, or give only tables."
            )
        with waits.on(f"Loading {code}"):
            return _build(Recipe(code, _find(code), is_program=False), self._settings)


class _Path(os.PathLike[str]):
    """A list of strings may be client ids, and `pathlib` would spoil a bucket's `//`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __fspath__(self) -> str:
        return self._text

    __str__ = __fspath__


def _recipe(text: str, is_program: bool) -> Recipe:
    if not _names_code(text):
        if is_program:
            package_files.Reader(text)  # A mistyped path is not to be called a package.
        return Recipe(text, text, is_program)
    with waits.on(f"{'Tracing' if is_program else 'Loading'} {text}"):
        return Recipe(text, _find(text), is_program)


def _find(spec: str) -> Any:
    match = _SPEC.fullmatch(spec)
    if match is None:
        raise errors.InputError(
            f"{spec!r} does not name a Python object. Write file.py:name or module:name, as in "
            f"{spec if spec.endswith('.py') else 'program.py'}:process."
        )
    source, name = match["source"], match["name"]
    value: Any = _import_file(source) if source.endswith(".py") else _import_module(source)
    for part in name.split("."):
        value = _attribute(value, part, source)
    return value


def _build(recipe: Recipe, settings: Mapping[str, Any] | None) -> Built:
    if not recipe.is_function:
        return Built(recipe.value, Origin(recipe.name))
    keywords = recipe.keywords(settings)
    origin = recipe.origin(keywords)
    with _running_users_code(f"Calling {origin}"):
        # A copy, or one function could change the list that the next is given.
        return Built(recipe.value(**copy.deepcopy(keywords)), origin)


def _names_code(text: str) -> bool:
    return is_spec(text) or text.endswith(".py")


def _import_file(filename: str) -> ModuleType:
    if not storage.is_local(filename):
        raise errors.InputError(f"A program must be a local file. Copy {filename} here first.")
    path = pathlib.Path(filename).resolve()
    if not path.is_file():
        siblings = [str(other) for other in pathlib.Path(filename).parent.glob("*.py")]
        raise errors.InputError(
            f"There is no file {filename}.{flags.did_you_mean(filename, siblings)}"
        )
    _make_importable(path.parent)
    user_frames.add_folder(path.parent)
    with _running_users_code(f"Importing {filename}"):
        return _execute(path, path.read_bytes())


@functools.cache
def _execute(path: pathlib.Path, source: bytes) -> ModuleType:
    """Runs a file once, though it may hold the program, the evaluation and the data."""
    name = path.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None  # Python has a loader for every .py file.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Not through the loader, whose cached byte code can miss an edit made within the same second.
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _import_module(name: str) -> ModuleType:
    _make_importable(pathlib.Path.cwd())
    top_level = importlib.util.find_spec(name.partition(".")[0])
    if top_level is None:
        raise errors.InputError(
            f"There is no module {name!r} here or installed. For a file, write path/to/{name}.py."
        )
    folders = top_level.submodule_search_locations or [os.path.dirname(top_level.origin or "")]
    for folder in folders:
        user_frames.add_folder(pathlib.Path(folder))
    with _running_users_code(f"Importing {name}"):
        return importlib.import_module(name)


def _make_importable(folder: pathlib.Path) -> None:
    """Lets the user's code import its siblings, as it could under `python program.py`."""
    if sys.path[0] != str(folder):
        sys.path.insert(0, str(folder))
    for name in _TOP_LEVEL_PACKAGES:
        theirs = folder / name
        if theirs.with_suffix(".py").is_file() or (theirs / "__init__.py").is_file():
            _forget_unless_from(name, folder)
        elif any(theirs.glob("**/*.py")):
            # An installed package hides a folder that has no `__init__.py`, so join the two.
            search_path = importlib.import_module(name).__path__
            if str(theirs) not in search_path:
                search_path.insert(0, str(theirs))


def _forget_unless_from(package: str, folder: pathlib.Path) -> None:
    origin = getattr(sys.modules.get(package), "__file__", None)
    if origin is None or folder in pathlib.Path(origin).resolve().parents[:2]:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]


def _attribute(owner: Any, name: str, source: str) -> Any:
    if hasattr(owner, name):
        return getattr(owner, name)
    defined = [
        other
        for other, value in getattr(owner, "__dict__", {}).items()
        if not other.startswith("_") and not inspect.ismodule(value)
    ]
    hint = flags.did_you_mean(name, defined) or f" It has: {', '.join(defined[-12:]) or 'nothing'}."
    raise errors.InputError(f"{source} defines no {name!r}.{hint}")


@contextlib.contextmanager
def _running_users_code(activity: str) -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise errors.InputError(
            f"{activity} ended the process. Put the code that should run only in a script under "
            '`if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise errors.InputError(f"{user_frames.summary(error)}\n{activity} failed.") from error
