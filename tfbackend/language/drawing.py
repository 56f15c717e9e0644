"""Trees as drawings in text."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from tfbackend.language import blocks, printing, structure, trampoline

# A drawing is a list of lines. The first holds the root, and has no trailing spaces.
_Drawing = list[str]

_GAP = 4


def draw(block: blocks.Node) -> str:
    return "\n".join(line.rstrip() for line in trampoline.run(_draw(block)))


def _draw(node: blocks.Node) -> trampoline.Steps[_Drawing]:
    children = []
    for child in node.children():
        children.append((yield _draw(child)))
    match node:
        case blocks.Selection():
            return _above(f"Sel({node.name or node.index})", children[0])
        case blocks.Lambda():
            return _above(f"Lambda({node.parameter_name})", children[0])
        case blocks.Struct():
            return _above("Struct", _row(structure.name_list_with_nones(node), children))
        case blocks.Call():
            return _fork("Call", *children)
        case blocks.Block():
            names = [name for name, _ in node.locals]
            return _fork("Block", _row(names, children[:-1]), children[-1])
        case blocks.Reference():
            return [f"Ref({node})"]
        case blocks.CompiledComputation():
            return [f"Compiled({node.name})"]
        case blocks.Placement():
            return ["Placement"]
        case blocks.Literal():
            return [f"Lit({node})"]
    return [printing.notation(node)]


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _shift(drawing: _Drawing, columns: int) -> _Drawing:
    return [" " * columns + line for line in drawing]


def _above(label: str, below: _Drawing) -> _Drawing:
    return _shift([label, "|"], _indentation(below[0])) + below


def _prefixed(prefix: str, drawing: _Drawing) -> _Drawing:
    """The drawing with `prefix` just before its root, moved right if that needs room."""
    root, *rest = _shift(drawing, max(0, len(prefix) - _indentation(drawing[0])))
    return [" " * (_indentation(root) - len(prefix)) + prefix + root.lstrip(), *rest]


def _beside(left: _Drawing, right: _Drawing, root_gap: int) -> _Drawing:
    """Two drawings as close as they go: `root_gap` apart on the first line, `_GAP` below it."""
    gaps = itertools.chain([root_gap], itertools.repeat(_GAP))
    facing = zip(left, right, gaps, strict=False)
    offset = max(len(a) + gap - _indentation(b) for a, b, gap in facing)
    left, right = _shift(left, max(0, -offset)), _shift(right, max(0, offset))
    return [a + b[len(a) :] for a, b in itertools.zip_longest(left, right, fillvalue="")]


def _row(names: Iterable[str | None], drawings: list[_Drawing]) -> _Drawing:
    """`[a=x, y]`, with each element's tree hanging below it."""
    row = None
    for name, drawing in zip(names, drawings, strict=True):
        element = _prefixed("" if name is None else f"{name}=", drawing)
        row = element if row is None else _beside([row[0] + ",", *row[1:]], element, 1)
    return ["[]"] if row is None else _prefixed("[", [row[0] + "]", *row[1:]])


def _fork(label: str, left: _Drawing, right: _Drawing | None = None) -> _Drawing:
    """`label` with a branch down to the left, and one to the right if there is a `right`."""
    head = _shift([" " + label, "/"], len(left[0]))
    if right is None:
        return head + left
    branch = "\\".rjust(_indentation(right[0]) + 1)
    both = _beside(head[1:] + left, [branch, *_shift(right, 1)], len(label))
    margin = min(map(_indentation, both))
    both = [line[margin:] for line in both]
    return [" " * (_indentation(both[0]) + 1) + label, *both]
