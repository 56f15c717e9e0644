"""Names for a graph's library functions that follow from their content.

TensorFlow numbers functions with a counter of the process, and refuses two bodies under one name.
Named by content, graphs from any process can be merged, and equal programs have equal bytes.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

_HASH_DIGITS = 20
# These name other functions in strings, or gradients registered in the process that traced them.
_GRADIENT_ATTRS = ("forward_function_name", "backward_function_name", "_gradient_op_type")


def rename_by_content(graph_def: Any) -> None:
    """Renames the library's functions in place, merges equal ones and drops those never called."""
    library = {function.signature.name: function for function in graph_def.library.function}
    new_names: dict[str, str] = {}
    renamed: dict[str, bytes] = {}

    def rename_callees(nodes: Iterable[Any]) -> None:
        for node in nodes:
            if node.op in library:
                node.op = new_name(node.op)
            for reference in function_references(node):
                if reference.name in library:
                    reference.name = new_name(reference.name)
            _drop_gradient_attrs(node)

    def new_name(old_name: str) -> str:
        if old_name in new_names:
            return new_names[old_name]
        # A function that calls itself sees this name, and so keeps it.
        new_names[old_name] = old_name
        function = library[old_name]
        rename_callees(function.node_def)
        _drop_gradient_attrs(function)
        if not _calls(function, old_name):
            function.signature.name = ""
            digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
            # Under one name, two functions would share a kernel and take turns at its numbers.
            while f"fn_{digest[:_HASH_DIGITS]}" in renamed and _has_seeded_op(function):
                digest = hashlib.sha256(digest.encode()).hexdigest()
            function.signature.name = new_names[old_name] = f"fn_{digest[:_HASH_DIGITS]}"
        renamed[function.signature.name] = function.SerializeToString()
        return function.signature.name

    rename_callees(graph_def.node)
    graph_def.ClearField("library")
    for name in sorted(renamed):
        graph_def.library.function.add().ParseFromString(renamed[name])


def function_references(node: Any) -> Iterator[Any]:
    """The `NameAttrList`s by which a node names functions: its branches, its loop body."""
    for key in sorted(node.attr):
        attr = node.attr[key]
        kind = attr.WhichOneof("value")
        if kind == "func":
            yield attr.func
        elif kind == "list":
            yield from attr.list.func


def _has_seeded_op(function: Any) -> bool:
    return any(
        name in node.attr and node.attr[name].i
        for node in function.node_def
        for name in ("seed", "seed2")
    )


def _calls(function: Any, name: str) -> bool:
    return any(
        node.op == name or any(reference.name == name for reference in function_references(node))
        for node in function.node_def
    )


def _drop_gradient_attrs(owner: Any) -> None:
    for key in _GRADIENT_ATTRS:
        if key in owner.attr:
            del owner.attr[key]
