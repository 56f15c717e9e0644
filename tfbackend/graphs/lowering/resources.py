"""Rules that turn variables into values, and fill constant tables once for all clients."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfbackend.graphs.lowering.replay import Call, Constant, Rule
from tfbackend.graphs.lowering.scope import CannotLower, Cell, Refused, Symbolic, Value

_NEVER_SET = Refused("ReadVariableOp, on a variable that was never set")


class _Variable(Symbolic):
    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.unset = _NEVER_SET

    @property
    def is_unset(self) -> bool:
        return self.cell.value is None

    def read(self) -> tf.Tensor:
        return self.unset.tensor() if self.is_unset else self.cell.value

    def tensor(self) -> tf.Tensor:
        raise CannotLower("VarHandleOp, used by an op that needs a real variable")


class _Table(Symbolic):
    def __init__(self, creation: Call) -> None:
        self.creation = creation
        (self.handle,) = creation.emit()

    def tensor(self) -> tf.Tensor:
        return self.handle


def _new_variable(call: Call) -> Sequence[Value] | None:
    if call.scope.keep_resources:
        return None
    return [_Variable(call.scope.cell(None, tf.TensorShape(call.attr("shape"))))]


def _reader(read: Callable[[_Variable, Call], Value]) -> Rule:
    def rule(call: Call) -> Sequence[Value] | None:
        variable = call.inputs[0]
        return [read(variable, call)] if isinstance(variable, _Variable) else None

    return rule


def _writer(new_value: Callable[..., tf.Tensor]) -> Rule:
    def rule(call: Call) -> Sequence[Value] | None:
        variable = call.inputs[0]
        if not isinstance(variable, _Variable):
            return None
        value = new_value(variable, *call.tensors(1))
        if not variable.cell.shape.is_compatible_with(value.shape):
            raise CannotLower(f"{call.node.op}, changing a variable's shape")
        if not value.shape.is_subtype_of(variable.cell.shape):
            value = tf.ensure_shape(value, variable.cell.shape)
        variable.cell.value = value
        return []

    return rule


def _assign(call: Call) -> Sequence[Value] | None:
    variable, value = call.inputs
    if isinstance(variable, _Variable) and variable.is_unset and isinstance(value, Refused):
        variable.unset = value
        return []
    return _writer(lambda _, value: value)(call)


def _is_initialized(variable: _Variable, _: Call) -> tf.Tensor:
    return tf.constant(not variable.is_unset or variable.unset is not _NEVER_SET)


def _gather(variable: _Variable, call: Call) -> tf.Tensor:
    if call.attr("batch_dims"):
        variable.tensor()
    (indices,) = call.tensors(1)
    rows = variable.read()
    if call.scope.xla:
        call.scope.check((indices >= 0) & (indices < tf.shape(rows, indices.dtype)[0]))
    return tf.gather(rows, indices)


def _fill_table(call: Call) -> Sequence[Value] | None:
    table, *contents = call.inputs
    if not isinstance(table, _Table) or not all(isinstance(part, Constant) for part in contents):
        return None
    with call.scope.root.as_default():
        (table.handle,) = table.creation.emit()
        call.emit()
    return []


RULES: dict[str, Rule] = {
    "VarHandleOp": _new_variable,
    "ReadVariableOp": _reader(lambda v, _: v.unset if v.is_unset else v.read()),
    "VariableShape": _reader(lambda v, call: tf.shape(v.read(), call.attr("out_type"))),
    "VarIsInitializedOp": _reader(_is_initialized),
    "ResourceGather": _reader(_gather),
    "AssignVariableOp": _assign,
    "AssignAddVariableOp": _writer(lambda variable, value: variable.read() + value),
    "AssignSubVariableOp": _writer(lambda variable, value: variable.read() - value),
    "ResourceApplyGradientDescent": _writer(lambda v, rate, step: v.read() - rate * step),
    "AnonymousHashTable": lambda call: None if call.scope.xla else [_Table(call)],
    "LookupTableImportV2": _fill_table,
}
