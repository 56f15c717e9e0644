"""Lists every public name, parameter and flag. `python -m tests.public_surface` saves the list."""

import enum
import importlib
import inspect
import pathlib

from tfbackend.runs import reader
from tfbackend.tools import main

SAVED = pathlib.Path(__file__).with_suffix(".txt")
ROOTS = ("tfbackend", "mapreduce", "beam_pipelines")

# Members through which one of our layers serves another. They are free to change.
INTERNAL = {
    "ConcreteComputation": {"with_type"},
    "ContextStack": {"installed", "set_default_factory"},
    "DataOptions": {"filler", "from_json", "to_json"},
    "LearningProcess": {"model_export"},
    "Literal": {"array"},
    "Run": {"snapshot"},
    "Package": {"contents", "model_export", "signature", "staged", "unchanged"},
}
INTERNAL_EVERYWHERE = {"named", "unnamed", "with_children"}


def exported():
    """Each name in the `__all__` of a public namespace, dotted, with its value."""
    pending = list(ROOTS)
    while pending:
        namespace = pending.pop(0)
        module = importlib.import_module(namespace)
        yield namespace, module
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.ismodule(value):
                pending.append(f"{namespace}.{name}")
            else:
                yield f"{namespace}.{name}", value


def lines():
    """The surface as text. A second name for the same thing refers to the first."""
    named = [(name, value) for name, value in exported() if not inspect.ismodule(value)]
    first_names = {id(value): name for name, value in reversed(named) if callable(value)}
    for name, value in named:
        if first_names.get(id(value), name) != name:
            yield f"{name} = {first_names[id(value)]}"
        elif inspect.isclass(value):
            bases = [first_names[id(base)] for base in value.__mro__[1:] if id(base) in first_names]
            yield name + _constructor(value) + "".join(f": {base}" for base in bases[:1])
            yield from _members(value, public=first_names)
        else:
            yield name + _parameters(value)
    yield "what beam_pipelines.load_run returns"
    yield from _members(reader.Run, public=first_names)
    for command in main.COMMANDS:
        yield f"tfbackend {command}"
        for flag, action in sorted(main.command_parser(command).flags.items()):
            choices = f" {'|'.join(action.choices)}" if action.choices else ""
            yield f"  {flag}{choices}{' (required)' * action.required}"


def _members(cls, public):
    """What a class of ours has, less what is listed under a public base."""
    found = {}
    for base in reversed(cls.__mro__):
        if base is not cls and id(base) in public:
            found = {}
        elif base.__module__.startswith("tfbackend."):
            found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    for name in sorted(found.keys() - INTERNAL.get(cls.__name__, set()) - INTERNAL_EVERYWHERE):
        if name == name.strip("_"):
            yield f"  .{name}{_parameters(getattr(found[name], '__func__', found[name]))}"


def _constructor(cls):
    if issubclass(cls, enum.Enum) or getattr(cls, "_is_protocol", False):
        return ""  # Python's own, which differ from version to version.
    return _parameters(cls.__init__) or _parameters(cls.__new__)


def _parameters(function):
    """The names, kinds and defaults of a Python function's parameters."""
    if not inspect.isfunction(function):
        return ""
    parameters = [
        parameter.replace(annotation=parameter.empty, default=_default(parameter.default))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls", "_cls")
    ]
    return str(inspect.Signature(parameters))


def _default(value):
    """A default whose text holds no address in memory."""
    if value is inspect.Parameter.empty or isinstance(value, int | float | str | None):
        return value
    if isinstance(value, tuple):
        return tuple(map(_default, value))
    name = getattr(value, "__name__", None) or getattr(value, "name", type(value).__name__)
    return f"<{name}>"


if __name__ == "__main__":
    SAVED.write_text("".join(f"{line}\n" for line in lines()), encoding="utf-8")
