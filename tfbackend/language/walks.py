"""Visiting and rewriting trees, without recursion."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

from tfbackend.language import blocks, intrinsics, scopes, trampoline

Transform = Callable[[blocks.Node], tuple[blocks.Node, bool]]
"""Takes a node, and returns the node to put in its place and whether that is a change."""


def nodes(block: blocks.Node) -> Iterator[blocks.Node]:
    """The nodes of a tree, parents first. One that occurs in several places comes once."""
    pending, seen = [blocks.check(block)], set()
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending.extend(reversed(list(node.children())))


def transform_postorder(comp: blocks.Node, transform: Transform) -> tuple[blocks.Node, bool]:
    """Applies `transform` to each node, children first. Returns a tree and whether it changed."""

    def visit(node: blocks.Node) -> trampoline.Steps[tuple[blocks.Node, bool]]:
        node, changed_below = yield from _visit_children(node, visit)
        node, changed = transform(node)
        return node, changed or changed_below

    return trampoline.run(visit(blocks.check(comp)))


def transform_preorder(comp: blocks.Node, transform: Transform) -> tuple[blocks.Node, bool]:
    """As `transform_postorder`, but parents first. Nothing below a changed node is visited."""

    def visit(node: blocks.Node) -> trampoline.Steps[tuple[blocks.Node, bool]]:
        node, changed = transform(node)
        return (node, True) if changed else (yield from _visit_children(node, visit))

    return trampoline.run(visit(blocks.check(comp)))


def _visit_children(
    node: blocks.Node, visit: Callable[[blocks.Node], object]
) -> trampoline.Steps[tuple[blocks.Node, bool]]:
    children, any_changed = [], False
    for child in node.children():
        new_child, changed = yield visit(child)
        children.append(new_child)
        any_changed |= bool(changed)
    return (node.with_children(children) if any_changed else node), any_changed


class FreeNames:
    """Finds the names that trees refer to without binding them. Each function is read once."""

    def __init__(self) -> None:
        # The node is kept so that its id is not reused.
        self._of_functions: dict[int, tuple[blocks.Node, set[str]]] = {}

    def __call__(self, block: blocks.Node) -> set[str]:
        free: set[str] = set()
        trampoline.run(self._visit(block, scopes.Scopes(), free))
        return free

    def _visit(
        self, node: blocks.Node, bound: scopes.Scopes[bool], free: set[str]
    ) -> trampoline.Steps[None]:
        if isinstance(node, blocks.Reference):
            if not bound.get(node.name):
                free.add(node.name)
        elif isinstance(node, blocks.Lambda):
            if id(node) not in self._of_functions:
                inner: set[str] = set()
                yield self._visit(node.result, scopes.Scopes(), inner)
                self._of_functions[id(node)] = (node, inner - {node.parameter_name})
            free.update(name for name in self._of_functions[id(node)][1] if not bound.get(name))
        elif isinstance(node, blocks.Block):
            with bound.nested():
                for name, value in node.locals:
                    yield self._visit(value, bound, free)
                    bound.bind(name, True)
                yield self._visit(node.result, bound, free)
        else:
            for child in node.children():
                yield self._visit(child, bound, free)


def unique_name_generator(comp: blocks.Node | None, prefix: str = "_var") -> Iterator[str]:
    """Yields distinct names that start with `prefix` and that do not occur in `comp`."""
    taken: set[str | None] = set()
    for node in () if comp is None else nodes(comp):
        if isinstance(node, blocks.Reference):
            taken.add(node.name)
        elif isinstance(node, blocks.Lambda):
            taken.add(node.parameter_name)
        elif isinstance(node, blocks.Block):
            taken.update(name for name, _ in node.locals)
    names = (f"{prefix}{number}" for number in itertools.count(1))
    return (name for name in names if name not in taken)


def aggregation_kinds(root: blocks.Node) -> set[intrinsics.Channel]:
    """The channels over which a tree aggregates."""
    used = (node.intrinsic_def() for node in nodes(root) if isinstance(node, blocks.Intrinsic))
    return {each.aggregation_kind for each in used if each.aggregation_kind is not None}
