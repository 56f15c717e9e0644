"""Call-dominant form: each function is a flat list of calls, and a result made of their names."""

from __future__ import annotations

import dataclasses
from typing import Any

from tfbackend.language import blocks, scopes, trampoline, types, walks


def to_call_dominant(comp: blocks.Node) -> blocks.Node:
    """An equivalent tree in which every call is a local, and every local is a call.

    Calls of lambdas are inlined, calls whose result is unused are dropped, and all names are
    distinct. Only where a function's result would otherwise change type, as when it returns an
    all-equal value as `{T}@CLIENTS`, does a call of an identity function remain.
    """
    flattener = _Flattener(blocks.check(comp))
    return trampoline.run(flattener.body(comp, scopes.Scopes()))


@dataclasses.dataclass(frozen=True)
class _Closure:
    function: blocks.Lambda
    captured: dict[str, Any]


# What a subtree stands for: a node without calls, a function yet to be inlined, or a struct of
# these as a tuple. Names and containers of structs are restored from types where they are used.
_Meaning = blocks.Node | _Closure | tuple[Any, ...]
_Scopes = scopes.Scopes[_Meaning]
_Locals = list[tuple[str, blocks.Node]]


class _Flattener:
    """Evaluates a tree symbolically, writing down the calls that it cannot inline."""

    def __init__(self, root: blocks.Node) -> None:
        self._root = root
        self._names = walks.unique_name_generator(root)
        self._free_names = walks.FreeNames()

    def body(self, node: blocks.Node, names: _Scopes) -> trampoline.Steps[blocks.Node]:
        """`node` as a block of its own."""
        calls: _Locals = []
        meaning = yield self._evaluate(node, names, calls)
        result = yield self._write(meaning, node.type_signature, calls, exact=True)
        used, kept = self._free_names(result), []
        for name, call in reversed(calls):
            if name in used:
                kept.append((name, call))
                used |= self._free_names(call)
        return blocks.Block(reversed(kept), result) if kept else result

    def _evaluate(
        self, node: blocks.Node, names: _Scopes, calls: _Locals
    ) -> trampoline.Steps[_Meaning]:
        match node:
            case blocks.Reference():
                meaning = names.get(node.name)
                return node if meaning is None else meaning
            case blocks.Selection():
                return _element((yield self._evaluate(node.source, names, calls)), node.as_index())
            case blocks.Struct():
                elements = []
                for element in node:
                    elements.append((yield self._evaluate(element, names, calls)))
                return tuple(elements)
            case blocks.Lambda():
                return _Closure(node, {name: names.get(name) for name in self._free_names(node)})
            case blocks.Block():
                with names.nested():
                    for name, value in node.locals:
                        names.bind(name, (yield self._evaluate(value, names, calls)))
                    return (yield self._evaluate(node.result, names, calls))
            case blocks.Call():
                return (yield from self._call(node, names, calls))
        return node

    def _call(
        self, node: blocks.Call, names: _Scopes, calls: _Locals
    ) -> trampoline.Steps[_Meaning]:
        function = yield self._evaluate(node.function, names, calls)
        argument: Any = None
        if node.argument is not None:
            argument = yield self._evaluate(node.argument, names, calls)
        if isinstance(function, _Closure):
            inner = _scopes_of(function, argument)
            return (yield self._evaluate(function.function.result, inner, calls))
        if node.argument is not None:
            argument = yield self._write(argument, node.argument.type_signature, calls, exact=False)
        return self._bind(blocks.Call(function, argument, node.source_line), calls)

    def _bind(self, call: blocks.Call, calls: _Locals) -> blocks.Node:
        calls.append((next(self._names), call))
        return blocks.Reference(calls[-1][0], call.type_signature)

    def _write(
        self, meaning: _Meaning, wanted: types.Type, calls: _Locals, *, exact: bool
    ) -> trampoline.Steps[blocks.Node]:
        """A node for `meaning` that is assignable to `wanted`, or, if `exact`, equivalent."""
        if isinstance(meaning, blocks.Node) and (not exact or meaning.type_signature is wanted):
            return meaning
        node: blocks.Node
        if isinstance(wanted, types.StructType):
            fields = []
            for index, (name, field) in enumerate(wanted.items()):
                element = _element(meaning, index)
                fields.append((name, (yield self._write(element, field, calls, exact=exact))))
            return blocks.Struct(fields, wanted.python_container)
        if isinstance(meaning, _Closure):
            node = yield self._write_function(meaning)
        else:
            node = blocks.check(meaning)
        if not exact or node.type_signature.is_equivalent_to(wanted):
            return node
        name = next(self._names)
        identity = blocks.Lambda(name, wanted, blocks.Reference(name, wanted))
        return self._bind(blocks.Call(identity, node), calls)

    def _write_function(self, closure: _Closure) -> trampoline.Steps[blocks.Node]:
        name, parameter_type = closure.function.parameter_name, closure.function.parameter_type
        if name is not None and closure.function is not self._root:
            name = next(self._names)
        parameter = None if name is None else blocks.Reference(name, parameter_type)
        result = yield self.body(closure.function.result, _scopes_of(closure, parameter))
        return blocks.Lambda(name, parameter_type, result)


def _element(struct: _Meaning, index: int) -> _Meaning:
    if isinstance(struct, tuple):
        return struct[index]
    return blocks.Selection(blocks.check(struct), index=index)


def _scopes_of(closure: _Closure, argument: _Meaning | None) -> _Scopes:
    """What the names in a function's body mean during a call."""
    names: _Scopes = scopes.Scopes()
    for name, meaning in closure.captured.items():
        names.bind(name, meaning)
    if argument is not None:
        names.bind(closure.function.parameter_name or "", argument)
    return names
