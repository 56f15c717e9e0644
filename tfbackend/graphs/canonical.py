"""Removes from a traced graph all that depends on the process or on the TensorFlow that made it."""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from tfbackend.graphs import function_names, private

# The name of a `Dataset.cache` that is read to its end before any other use.
FILLED_CACHE = "tfbackend_filled_at_once"

_COUNTER = re.compile(r"_\d+|^\d+$")
_PROCESS_ATTRS = frozenset(
    {
        "_class",  # Colocation, which is a device pin by another name.
        "_collective_manager_ids",
        "_construction_context",
        "_user_specified_name",
        "_XlaScope",
        "config_proto",  # Lists this machine's devices.
        "debug_name",
        *("grad_a", "grad_b", "grad_x", "grad_y"),  # Hints for matmul that TensorFlow 2.14 lacks.
        "metadata",  # Numbers each dataset of the process.
    }
)


def all_nodes(graph_def: Any) -> Iterator[Any]:
    """The nodes of a graph and of every function in its library."""
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def canonicalise(graph_def: Any, tensor_names: list[str]) -> list[str]:
    """Rewrites the graph in place, and returns the new names of the tensors given.

    Attributes at their default are left out, so that a TensorFlow too old to know them can load
    the graph.
    """
    graph_def.ClearField("debug_info")
    for node in all_nodes(graph_def):
        _strip_node(node)
    for function in graph_def.library.function:
        _canonicalise_function(function)
    new_names = _rename_nodes(graph_def.node, {})
    function_names.rename_by_content(graph_def)
    return [_renamed(name, new_names) for name in tensor_names]


@functools.lru_cache(maxsize=4096)
def default_attrs(op: str) -> dict[str, Any]:
    """The attributes that a node of this op may leave out. Callers share the result."""
    op_def = private.op_def_registry.get(op)
    attrs = () if op_def is None else op_def.attr
    return {attr.name: attr.default_value for attr in attrs if attr.HasField("default_value")}


def is_filled_cache(attrs: Any) -> bool:
    """Whether these are the attributes of a dataset that is named `FILLED_CACHE`."""
    return "metadata" in attrs and FILLED_CACHE.encode() in attrs["metadata"].s


def _strip_node(node: Any) -> None:
    for field in ("device", "experimental_debug_info", "experimental_type"):
        node.ClearField(field)
    defaults = default_attrs(node.op)
    for key in list(node.attr):
        if key == "metadata" and is_filled_cache(node.attr):
            continue
        if key in _PROCESS_ATTRS or (key in defaults and node.attr[key] == defaults[key]):
            del node.attr[key]


def _canonicalise_function(function: Any) -> None:
    signature = function.signature
    for attrs in (function.attr, *(entry.attr for entry in function.arg_attr.values())):
        for key in _PROCESS_ATTRS.intersection(attrs):
            del attrs[key]

    argument_names = {}
    for index, argument in enumerate(signature.input_arg):
        argument_names[argument.name] = f"arg_{index}"
        argument.name = argument_names[argument.name]
    new_names = _rename_nodes(function.node_def, argument_names)

    results = [function.ret[result.name] for result in signature.output_arg]
    function.ret.clear()
    for index, (result, tensor) in enumerate(zip(signature.output_arg, results, strict=True)):
        result.name = f"result_{index}"
        function.ret[result.name] = _renamed(tensor, new_names)

    effects = sorted({new_names[name] for name in function.control_ret.values()})
    function.control_ret.clear()
    function.control_ret.update({name: name for name in effects})
    signature.control_output[:] = effects


def _rename_nodes(nodes: Iterable[Any], reserved: dict[str, str]) -> dict[str, str]:
    """Drops scopes and counters, such as Keras's `dense_3/`, then numbers the nodes afresh."""
    new_names = dict(reserved)
    uses = collections.Counter({"arg": len(reserved)})
    for node in nodes:
        stem = _COUNTER.sub("", node.name.rpartition("/")[2]).lstrip("_->") or node.op
        new_names[node.name] = f"{stem}_{uses[stem]}" if uses[stem] else stem
        uses[stem] += 1
    for node in nodes:
        node.name = new_names[node.name]
        data = [_renamed(name, new_names) for name in node.input if name[0] != "^"]
        control = {"^" + new_names[name[1:]] for name in node.input if name[0] == "^"}
        node.input[:] = data + sorted(control)
    return new_names


def _renamed(tensor: str, new_names: dict[str, str]) -> str:
    node, colon, output = tensor.partition(":")
    return new_names[node] + colon + output
