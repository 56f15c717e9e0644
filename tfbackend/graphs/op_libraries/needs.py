"""Makes sure that this process has every op of some graphs. No Python module is imported."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import bindings, inspection, private
from tfbackend.graphs.op_libraries import files
from tfbackend.graphs.op_libraries.files import OpLibrary
from tfbackend.language import blocks

_OP_NAME = re.compile(r"[A-Za-z_][\w>]*", re.ASCII)
_WORD = re.compile(r"(\w[\w.+!-]*)?", re.ASCII)


def provide(
    graphs: Iterable[blocks.CompiledComputation], subject: str, recorded: Sequence[OpLibrary] = ()
) -> tuple[OpLibrary, ...]:
    """Loads the libraries that the graphs need, and returns them.

    Raises:
        InputError: No library here has one of the ops. The message starts with `subject`.
    """
    ops = {op for graph in graphs for op in _unlisted_operations(graph)}
    ops.update(op for library in recorded for op in library.ops)
    if _unknown(ops):
        _load_given()
    if _unknown(ops):
        for path, _ in files.installed({library.distribution for library in recorded}):
            if files.defined_in(path, _unknown(ops)):
                _load(path)
    if missing := _unknown(ops):
        raise errors.InputError(_refusal(subject, missing, recorded))

    libraries = []
    own_folder = os.path.realpath(tf.sysconfig.get_lib()) + os.sep
    for path in files.loaded() if ops else ():
        if not path.startswith(own_folder) and (found := files.defined_in(path, ops)):
            libraries.append(files.use(path, found))
    return tuple(sorted(libraries, key=lambda library: library.ops))


def check(library: OpLibrary) -> None:
    """Raises `ValueError` for a record that would be unsafe to show in a command to copy."""
    is_plain = _WORD.fullmatch(library.distribution) and _WORD.fullmatch(library.version)
    if not (is_plain and library.file.isprintable() and all(map(_OP_NAME.fullmatch, library.ops))):
        raise ValueError(f"{library!r} is no op library")


def _unlisted_operations(graph: blocks.CompiledComputation) -> set[str]:
    """The ops that are not in `tf.raw_ops`: a few of TensorFlow's own, and all others."""
    ops = {op for op in inspection.operations(graph) if not hasattr(tf.raw_ops, op)}
    if _unknown(ops):  # A node may have the name of the function that it calls as its op.
        functions = bindings.read_graph(graph).graph_def.library.function
        ops -= {function.signature.name for function in functions}
    return ops


def _unknown(ops: Iterable[str]) -> list[str]:
    return sorted(op for op in ops if private.op_def_registry.get(op) is None)


def _load_given() -> None:
    for path in files.given():
        if not os.path.isfile(path):
            raise errors.InputError(f"{files.VARIABLE} names {path}, which is not a file.")
        _load(os.path.abspath(path))


def _load(path: str) -> None:
    try:
        tf.load_op_library(path)
    except tf.errors.OpError as error:
        raise errors.InputError(
            f"TensorFlow {tf.__version__} cannot load the op library {path}: {error.message}\n"
            "Install or build the library for this version of TensorFlow."
        ) from None


def _refusal(subject: str, missing: Sequence[str], recorded: Sequence[OpLibrary]) -> str:
    fixes = []
    for library in recorded:
        if set(library.ops).isdisjoint(missing):
            continue
        if library.distribution:
            fixes.append(f"Install the library: pip install '{library.requirement}'")
        else:
            fixes.append(f"Set {files.VARIABLE} to the path of {library.file}.")
    if not set(missing) <= {op for library in recorded for op in library.ops}:
        fixes.append(
            "Install the op library that it was made with, such as tensorflow-text, or set "
            f"{files.VARIABLE} to that library's file. If it used none, upgrade TensorFlow."
        )
    names = ", ".join(op if _OP_NAME.fullmatch(op) else repr(op) for op in missing)
    ops = "ops" if len(missing) > 1 else "op"
    problem = f"{subject} needs the {ops} {names}, which TensorFlow {tf.__version__} does not have."
    return "\n".join([problem, *dict.fromkeys(fixes)])
