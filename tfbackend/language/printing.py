"""Trees as text: the language's own notation, and the Python that would build them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfbackend.language import blocks, placements, structure, text


def notation(block: blocks.Node, *, indented: bool = False) -> str:
    return text.render(block, _notation, indented=indented)


def source(block: blocks.Node) -> str:
    return text.render(block, _source)


def _data_label(node: blocks.Data) -> str:
    return f"data<{node.content.type_url}>"


def _notation(node: blocks.Node) -> Sequence[Any]:
    match node:
        case blocks.Reference():
            return [node.name if node.context is None else f"{node.name}@{node.context}"]
        case blocks.Selection():
            return [node.source, f"[{node.index}]" if node.name is None else f".{node.name}"]
        case blocks.Struct():
            return ["<", *text.field_parts(structure.iter_elements(node)), ">"]
        case blocks.Call():
            return [node.function, "(", "" if node.argument is None else node.argument, ")"]
        case blocks.Lambda():
            return [f"({node.parameter_name or ''} -> ", node.result, ")"]
        case blocks.Block():
            bindings = text.field_parts(node.locals)
            return ["(let", text.Break.SPACE, *bindings, " in ", node.result, ")"]
        case blocks.Intrinsic():
            return [node.uri]
        case blocks.Data():
            return [_data_label(node)]
        case blocks.CompiledComputation():
            return [f"comp#{node.name}"]
        case blocks.Placement():
            return [placements.from_uri(node.uri).name]
        case blocks.Literal():
            return [str(node.value)]
    raise NotImplementedError(f"Unknown kind of building block: {type(node).__name__}.")


def _source(node: blocks.Node) -> Sequence[Any]:
    return [f"{type(node).__name__}(", *_arguments(node), ")"]


def _arguments(node: blocks.Node) -> Sequence[Any]:
    match node:
        case blocks.Reference():
            context = "" if node.context is None else f", {node.context!r}"
            return [f"{node.name!r}, {node.type_signature!r}{context}"]
        case blocks.Selection():
            key = f"index={node.index}" if node.name is None else f"name={node.name!r}"
            return [node.source, f", {key}"]
        case blocks.Struct():
            return text.pair_parts(structure.iter_elements(node), bare_unnamed=False)
        case blocks.Call():
            return [node.function, *([] if node.argument is None else [", ", node.argument])]
        case blocks.Lambda():
            return [f"'{node.parameter_name}', {node.parameter_type!r}, ", node.result]
        case blocks.Block():
            return [*text.pair_parts(node.locals, bare_unnamed=False), ", ", node.result]
        case blocks.Intrinsic():
            return [f"{node.uri!r}, {node.type_signature!r}"]
        case blocks.Data():
            return [f"{_data_label(node)}, {node.type_signature!r}"]
        case blocks.CompiledComputation():
            return [f"{node.name!r}, {node.type_signature!r}"]
        case blocks.Placement():
            return [repr(node.uri)]
        case blocks.Literal() if isinstance(node.value, np.ndarray):
            dtype = node.type_signature.dtype.type.__name__
            return [f"np.array({node.value.tolist()}, dtype=np.{dtype}), {node.type_signature!r}"]
        case blocks.Literal():
            return [f"{node.value}, {node.type_signature!r}"]
    raise NotImplementedError(f"Unknown kind of building block: {type(node).__name__}.")
