"""Names for a graph's library functions that follow from their content.

TensorFlow numbers functions with a counter of the process, and refuses two bodies under one name.
Named by content, graphs from any process can be merged, and equal programs have equal bytes.
"""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_HASH_DIGITS = 20
# These name other functions in strings, or gradients registered in the process that traced them.
_GRADIENT_ATTRS = ("forward_function_name", "backward_function_name", "_gradient_op_type")


def rename_by_content(graph_def: Any) -> None:
    """Renames the library's functions in place, merges equal ones and drops those never called.

    A function with a seeded op gets a copy for each caller. Callers that shared its kernel would
    take turns at its numbers, where TensorFlow, which inlines it, gives each the same.
    """
    library = {function.signature.name: function for function in graph_def.library.function}
    new_names: dict[str, str] = {}
    renamed: dict[str, bytes] = {}
    seeded = _seeded_functions(library)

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
        function = copy.deepcopy(library[old_name]) if old_name in seeded else library[old_name]
        rename_callees(function.node_def)
        _drop_gradient_attrs(function)
        if not _calls(function, old_name):
            function.signature.name = ""
            digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
            while old_name in seeded and f"fn_{digest[:_HASH_DIGITS]}" in renamed:
                digest = hashlib.sha256(digest.encode()).hexdigest()
            function.signature.name = new_names[old_name] = f"fn_{digest[:_HASH_DIGITS]}"
            if old_name in seeded:
                del new_names[old_name]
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


def _seeded_functions(library: dict[str, Any]) -> set[str]:
    """Those that hold a random op with a seed of its own, or that call one that does."""
    found = {
        name
        for name, function in library.items()
        for node in function.node_def
        if any(key in node.attr and node.attr[key].i for key in ("seed", "seed2"))
    }
    pending = list(found)
    while pending:
        callee = pending.pop()
        callers = {name for name in library.keys() - found if _calls(library[name], callee)}
        found |= callers
        pending += callers
    return found


def _calls(function: Any, name: str) -> bool:
    return any(
        node.op == name or any(reference.name == name for reference in function_references(node))
        for node in function.node_def
    )


def _drop_gradient_attrs(owner: Any) -> None:
    for key in _GRADIENT_ATTRS:
        if key in owner.attr:
            del owner.attr[key]
