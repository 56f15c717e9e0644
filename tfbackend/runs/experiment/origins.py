"""Gives settings to the functions that build programs and data, and names what they built."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import inspect
import math
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tfbackend import errors, storage
from tfbackend.formats import Format
from tfbackend.mapreduce import package_files

_FORMAT = Format("package origin", version=1)

Values = Mapping[str, Any]

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a program or some data came from, in JSON's values.

    Attributes:
        name: Such as `program.py:process`, or a path.
        settings: What its function was given; None if that is unknown.
        defaults: The plain defaults of the function's other parameters.
    """

    name: str
    settings: dict[str, Any] | None = None
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in (self.settings or {}).items())
        return f"{self.name}({given})" if given else self.name

    def write(self, package: str) -> None:
        """Notes in a package how it was made, for the runs of it."""
        _FORMAT.write_json(package, package_files.ORIGIN, dataclasses.asdict(self))

    @classmethod
    def of_package(cls, path: storage.Path) -> Origin:
        """A package's path, with any settings that it was made with."""
        package = storage.absolute(path)
        if not storage.is_file(storage.join(package, package_files.ORIGIN)):
            return cls(package)
        made = _FORMAT.read_json(package, package_files.ORIGIN, cls, "Delete that file.")
        return dataclasses.replace(made, name=f"{package}, from {made.name}")


@dataclasses.dataclass(frozen=True)
class Built:
    """A program or some data, with its origin. `run_rounds` takes it in place of the value."""

    value: Any
    origin: Origin


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What a user named: a function that may take settings, or a finished object.

    Attributes:
        name: What messages and records call it.
        value: The function or the object.
        is_program: Only a program's `**kwargs` takes any name. A loader's would hide a typo.
    """

    name: str
    value: Any
    is_program: bool

    @property
    def is_function(self) -> bool:
        return is_function(self.value)

    @property
    def names(self) -> list[str]:
        """The settings that it declares."""
        return [p.name for p in self._parameters if p.kind in _BY_NAME]

    def takes(self, name: str) -> bool:
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._parameters)
        return name in self.names or (takes_any and self.is_program)

    def keywords(self, settings: Values | None) -> dict[str, Any]:
        """Its share of the settings, which are None where the user has no way to give any.

        Raises `InputError` if it cannot be called with those.
        """
        taken = {name: value for name, value in (settings or {}).items() if self.takes(name)}
        for parameter in self._parameters:
            name, value = parameter.name, taken.get(parameter.name)
            if isinstance(parameter.default, bool) and isinstance(value, str):
                raise errors.InputError(
                    f"The setting {name} of {self.name} is True or False, and {value!r} is text. "
                    f"Write --set {name}=True or --set {name}=False."
                )
        required = [p for p in self._parameters if p.default is p.empty and p.kind not in _VARIADIC]
        if missing := [p for p in required if p.name not in taken or p.kind not in _BY_NAME]:
            flags = " ".join(f"--set {parameter.name}=VALUE" for parameter in missing)
            fix = f"Add {flags}."
            if settings is None:
                fix = "Name a function of no arguments."
            elif any(parameter.kind not in _BY_NAME for parameter in missing):
                fix = "--set gives arguments by name only, so remove the `/` from its parameters."
            raise errors.InputError(
                f"{self.name} is a Python function that needs arguments (missing a required "
                f"argument: {missing[0].name!r}). {fix} If it is itself the round, decorate it "
                "with `tff.federated_computation` and its types."
            )
        return taken

    def origin(self, keywords: Values) -> Origin:
        """The origin of what it gives for those keywords."""
        defaults = {
            p.name: to_json(p.default)
            for p in self._parameters
            if p.kind in _BY_NAME and p.name not in keywords and _is_literal(p.default)
        }
        return Origin(self.name, to_json(keywords), defaults)

    @property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.value).parameters.values()) if self.is_function else []


def is_function(value: Any) -> bool:
    """Computations are callable too, but they are what a function here should return."""
    is_cached = hasattr(value, "cache_info")
    return inspect.isroutine(value) or isinstance(value, functools.partial) or is_cached


def check_known(settings: Values, recipes: Iterable[Recipe]) -> None:
    """Raises `InputError` for a setting that none takes. It stops once all are taken."""
    unknown, seen = list(settings), []
    if not unknown:
        return
    for recipe in recipes:
        seen.append(recipe)
        if not (unknown := [name for name in unknown if not recipe.takes(name)]):
            return
    nearest = difflib.get_close_matches(unknown[0], [n for r in seen for n in r.names], n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    offers = dict.fromkeys(_offer(recipe) for recipe in seen if recipe.is_program or recipe.names)
    raise errors.InputError("\n".join([f"Unknown setting {', '.join(unknown)}.{hint}", *offers]))


def _offer(recipe: Recipe) -> str:
    if recipe.is_function:
        return f"{recipe.name} takes {', '.join(recipe.names) or 'no settings'}."
    if isinstance(recipe.value, str | os.PathLike):
        return (
            f"{recipe.name} is a package, whose settings are compiled in. Give --set to "
            "`tfbackend package`, or name the PROGRAM itself."
        )
    return f"{recipe.name} is built already. To use --set, name a function that builds it."


def build(programs: list[Any], data: list[Any], settings: Values | None) -> list[Built]:
    """The arguments of `run_rounds`, in order, with each function given its settings.

    If the first program is an object, the settings are those that the caller built it with.
    """
    if not isinstance(settings, Mapping | None) or not all(
        isinstance(name, str) for name in settings or ()
    ):
        raise errors.InputError(
            f'settings maps names to values, as in {{"learning_rate": 0.1}}, not {settings!r}.'
        )
    given = settings or {}
    recipes = [Recipe(_name(value), value, is_program=True) for value in programs]
    recipes += [Recipe(_name(value), value, is_program=False) for value in data]
    is_object = not (recipes[0].is_function or isinstance(programs[0], Built))
    if not is_object:
        check_known(given, [recipe for recipe in recipes if recipe.value is not None])
    built = [_built(recipe, given) for recipe in recipes]
    if is_object and settings is not None:
        built[0] = Built(programs[0], Origin(recipes[0].name, to_json(settings)))
    return built


def _built(recipe: Recipe, settings: Values) -> Built:
    if isinstance(recipe.value, Built):
        return recipe.value
    if recipe.is_program and isinstance(recipe.value, str | os.PathLike):
        return Built(recipe.value, Origin.of_package(recipe.value))
    if not recipe.is_function:
        return Built(recipe.value, Origin(recipe.name))
    keywords = recipe.keywords(settings)
    call, origin = functools.partial(recipe.value, **keywords), recipe.origin(keywords)
    # Data is loaded when it is needed, which in a dry run is never.
    return Built(call() if recipe.is_program else call, origin)


def _name(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return storage.absolute(value)
    while isinstance(value, functools.partial):
        value = value.func
    script = os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or "Python")
    if inspect.isroutine(value) or hasattr(value, "cache_info"):
        return f"{script if value.__module__ == '__main__' else value.__module__}:{value.__name__}"
    return f"{type(value).__name__} from {script}"


def to_json(value: Any) -> Any:
    """A setting as it is recorded: in JSON's values, and the same in every process."""
    if type(value).__module__ == "numpy" and hasattr(value, "dtype"):
        return to_json(value.tolist())
    if isinstance(value, Mapping):
        return {str(name): to_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [to_json(member) for member in value]
    if isinstance(value, set | frozenset):
        return sorted(map(to_json, value), key=repr)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, bytes | complex):
        return repr(value)
    # Not its `repr`, which may hold an address.
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _is_literal(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_literal, value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_literal, value))
    return value is None or isinstance(value, int | float | str | os.PathLike)


def difference(was: Origin, now: Origin, with_defaults: bool) -> str | None:
    """Says which setting differs, as "A, and this launch has B"; None if none is known to.

    A default counts against a value that was given, and against a default if `with_defaults`.
    """
    if was.settings is None or now.settings is None:
        return None
    names = [*was.settings, *now.settings]
    if with_defaults:
        names += [name for name in was.defaults if name in now.defaults]
    for name in names:
        if _value(was, name) != _value(now, name):
            return f"{_phrase(was, name)}, and this launch has {_phrase(now, name)}"
    return None


def _value(origin: Origin, name: str) -> tuple[bool, Any]:
    values = origin.defaults | (origin.settings or {})
    return name in values, values.get(name)


def _phrase(origin: Origin, name: str) -> str:
    if origin.settings and name in origin.settings:
        return f"--set {name}={origin.settings[name]!r}"
    if name in origin.defaults:
        return f"the default {name}={origin.defaults[name]!r}"
    return f"no --set {name}"
