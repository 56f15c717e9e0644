"""Rules that open up calls, loops and branches, so that other rules reach what is inside."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs import function_names
from tfbackend.graphs.lowering.replay import Call, Rule, hint_shape, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Symbolic, Value, as_tensor


def _identity(call: Call) -> Sequence[Value] | None:
    is_symbolic = any(isinstance(value, Symbolic) for value in call.inputs)
    if call.node.waits and call.scope.pending_checks() and not is_symbolic:
        return None
    if "_output_shapes" in call.node.attrs:
        for value, shape in zip(call.inputs, call.shapes("_output_shapes"), strict=False):
            hint_shape(value, shape)
    return call.inputs


def _call(call: Call, name: str, arguments: Sequence[Value]) -> list[Value]:
    with call.scope.within(call.node.name):
        return call.replay.call(name, arguments)


def _inlined(call: Call) -> Sequence[Value]:
    return _call(call, call.attr("f").name, call.inputs)


def _while(call: Call) -> Sequence[Value]:
    scope = call.scope
    invariant = call.replay.library.function(call.attr("body").name).passed_through
    shapes = call.shapes("output_shapes")
    with scope.block():
        cells = {
            index: scope.cell(as_tensor(value), shapes[index] if shapes else tf.TensorShape(None))
            for index, value in enumerate(call.inputs)
            if index not in invariant
        }
        for cell in cells.values():
            cell.value.set_shape(cell.shape)

        def state() -> list[Value]:
            return [cells[i].value if i in cells else value for i, value in enumerate(call.inputs)]

        def step() -> None:
            results = _call(call, call.attr("body").name, state())
            for index, cell in cells.items():
                cell.value = as_tensor(results[index])

        scope.loop(lambda: _truth(call, _call(call, call.attr("cond").name, state())[0]), step)
        return state()


def _if(call: Call) -> Sequence[Value]:
    names = [call.attr("then_branch").name, call.attr("else_branch").name]
    known = static_value(call.inputs[0])
    if known is not None and known.shape == ():
        return _call(call, names[0 if known else 1], call.inputs[1:])
    return _choose(call, _truth(call, call.inputs[0]), names)


def _case(call: Call) -> Sequence[Value]:
    names = [branch.name for branch in call.attr("branches").func]
    return _choose(call, as_tensor(call.inputs[0]), names)


def _choose(call: Call, selector: tf.Tensor, names: list[str]) -> Sequence[Value]:
    def run(name: str) -> list[tf.Tensor]:
        return [as_tensor(value) for value in _call(call, name, call.inputs[1:])]

    results = call.scope.branch(selector, [functools.partial(run, name) for name in names])
    for result, shape in zip(results, call.shapes("output_shapes"), strict=False):
        hint_shape(result, shape)
    return results


def _truth(call: Call, value: Value) -> tf.Tensor:
    tensor = as_tensor(value)
    if tensor.dtype == tf.string or tensor.shape.rank not in (0, None):
        raise CannotLower(f"{call.node.op}, on a condition that is not a scalar")
    return tf.reshape(tf.cast(tensor, tf.bool), [])


RULES: dict[str, Rule] = {
    "NoOp": lambda call: [],
    "Identity": _identity,
    "IdentityN": _identity,
    **dict.fromkeys(function_names.CALLS, _inlined),
    "While": _while,
    "StatelessWhile": _while,
    "If": _if,
    "StatelessIf": _if,
    "Case": _case,
    "StatelessCase": _case,
}
