"""`Value`, which stands for a federated value while a function is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfbackend.language import (
    arrays,
    blocks,
    computation,
    containers,
    context_stack,
    leaves,
    placements,
    structure,
    text,
    trampoline,
    type_checks,
    types,
    user_code,
)
from tfbackend.tracing import calls


class Trace(context_stack.SyncContext):
    """The context of a function being traced: each call becomes a local of its tree."""

    def __init__(self, outer: Trace | None) -> None:
        # Names carry the depth, so that those of a nested function hide none that it closes over.
        self.depth: int = 0 if outer is None else outer.depth + 1
        self.locals: list[tuple[str, blocks.Node]] = []
        self.closes_over: set[Trace] = set()
        self.is_open = True

    def name(self, stem: str) -> str:
        return f"{stem}_{self.depth}" if self.depth else stem

    def bind(self, node: blocks.Node) -> Value:
        """Gives the node a name, so that it is computed once however often it is used."""
        name = self.name(f"v{len(self.locals)}")
        self.locals.append((name, node))
        return Value(blocks.Reference(name, node.type_signature))

    def invoke(self, comp: Any, arg: Any) -> Value:
        fn = to_block(comp)
        parameter = comp.type_signature.parameter
        argument = None if parameter is None else calls.fit(to_block(arg, parameter), parameter)
        return self.bind(calls.call(fn, argument))


def installed_trace() -> Trace | None:
    context = context_stack.context_stack.installed
    return context if isinstance(context, Trace) else None


def current_trace() -> Trace:
    trace = installed_trace()
    if trace is None:
        raise context_stack.ContextError(
            "Federated operators work only inside a function decorated with "
            "`federated_computation`, and not in its TensorFlow code."
        )
    return trace


def _note_use(owner: Trace | None) -> None:
    """Records that the function being traced uses a value from the trace `owner`."""
    if owner is None:
        return
    if not owner.is_open:
        raise ValueError(
            "A value from inside a federated computation is used after that was traced. "
            "Return it from the computation, or pass it in as an argument."
        )
    trace = installed_trace()
    if trace is not None and trace is not owner:
        trace.closes_over.add(owner)


class Closure(computation.ConcreteComputation):
    """A nested computation that uses values of the functions around it."""

    def __init__(self, block: blocks.Node, owners: set[Trace]) -> None:
        super().__init__(building_block=block)
        self._owners = owners

    def to_building_block(self) -> blocks.Node:
        for owner in self._owners:
            _note_use(owner)
        return super().to_building_block()


class Value(types.TypedObject):
    """A value inside a `federated_computation`. It has a type, but no contents yet.

    A struct, placed or not, can be indexed, unpacked, or asked for a field; a function can be
    called. All other work on it is done by federated operators and TensorFlow computations.
    """

    __array_ufunc__ = None  # NumPy then leaves arithmetic with an array to the methods below.

    def __init__(self, comp: blocks.Node) -> None:
        self._node = blocks.check(comp)
        self._owner = installed_trace()

    @property
    def type_signature(self) -> types.Type:
        return self._node.type_signature

    @property
    def comp(self) -> blocks.Node:
        """The tree that computes the value."""
        return self._node

    def __repr__(self) -> str:
        return repr(self._node)

    def __str__(self) -> str:
        return str(self._node)

    def __dir__(self) -> list[str]:
        member = types.member_of(self.type_signature)
        fields = structure.name_list(member) if isinstance(member, types.StructType) else []
        return ["comp", "type_signature", *fields]

    def _struct_type(self) -> types.StructType:
        member = types.member_of(self.type_signature)
        if not isinstance(member, types.StructType):
            raise type_checks.MismatchError(
                f"Only a struct has elements, and this is {types.brief(self.type_signature)}. "
                "Take a tensor apart in a TensorFlow computation."
            )
        return member

    def _pick(self, pick: Callable[[blocks.Node], blocks.Node]) -> Value:
        if isinstance(self.type_signature, types.FederatedType):
            fn = calls.function(self._struct_type(), pick)
            node = calls.map_placed(fn, to_block(self), keep_all_equal=True)
            return current_trace().bind(node)
        part = Value(pick(self._node))
        part._owner = self._owner
        return part

    @user_code.entry_point
    def __getattr__(self, name: str) -> Value:
        if "_node" not in self.__dict__:  # It is being copied.
            raise AttributeError(name)
        member = types.member_of(self.type_signature)
        index = structure.index_of(member, name) if isinstance(member, types.StructType) else None
        if index is None:
            raise AttributeError(f"{types.brief(self.type_signature)} has no field {name!r}.")
        return self._pick(lambda struct: calls.select(struct, index))

    @user_code.entry_point
    def __getitem__(self, key: int | str | slice) -> Value:
        if isinstance(key, str):
            return self.__getattr__(key)
        struct_type = self._struct_type()
        if isinstance(key, slice):
            return self._slice(struct_type, key)
        if not 0 <= operator.index(key) < len(struct_type):
            raise IndexError(f"Index {key} is out of range for {types.brief(struct_type)}.")
        return self._pick(lambda struct: calls.select(struct, key))

    def _slice(self, struct_type: types.StructType, key: slice) -> Value:
        chosen = list(enumerate(structure.name_list_with_nones(struct_type)))[key]
        if not chosen:
            raise IndexError(f"The slice selects nothing from {types.brief(struct_type)}.")
        if isinstance(self.type_signature, types.FederatedType):
            return self._pick(lambda s: blocks.Struct((n, calls.select(s, i)) for i, n in chosen))
        return self._pick(lambda s: blocks.Struct((calls.select(s, i) for i, _ in chosen), list))

    @user_code.entry_point
    def __len__(self) -> int:
        return len(self._struct_type())

    @user_code.entry_point
    def __iter__(self) -> Iterator[Value]:
        return iter([self[index] for index in range(len(self))])

    @user_code.entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Value:
        fn_type = self.type_signature
        if not isinstance(fn_type, types.FunctionType):
            raise type_checks.MismatchError(
                f"Only a function can be called, not {types.brief(fn_type)}."
            )
        argument = computation.pack_arguments(fn_type.parameter, args, kwargs)
        return current_trace().invoke(self, argument)

    @user_code.entry_point
    def _refuse(self, *_: object) -> Any:
        raise type_checks.MismatchError(
            f"A traced value of type {types.brief(self.type_signature)} has no contents yet, so "
            "Python cannot compute with it or branch on it. Do that in a TensorFlow computation, "
            "and apply that with `federated_map` if the value is placed."
        )

    __bool__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _refuse
    __truediv__ = __rtruediv__ = __pow__ = _refuse


@user_code.entry_point
def to_value(
    arg: Any,
    type_spec: Any = None,
    *,
    parameter_type_hint: Any = None,
    zip_if_needed: bool = False,
) -> Value:
    """A `Value` for a constant, a computation, or a container of these and of other values.

    `type_spec` is the type it must have. `parameter_type_hint` is the parameter's type if `arg`
    is a polymorphic computation. With `zip_if_needed`, a nest of placed values may be zipped.
    """
    if isinstance(arg, computation.PolymorphicComputation) and parameter_type_hint is not None:
        arg = arg.fn_for_argument_type(parameter_type_hint)
    if type_spec is None:
        return arg if isinstance(arg, Value) else Value(to_block(arg))
    wanted = types.to_type(type_spec)
    node = calls.fit(to_block(arg, wanted), wanted, zip_nests=zip_if_needed)
    type_checks.check_assignable(wanted, node.type_signature, "The value")
    return Value(node)


def leaf_values(value: Value) -> list[Value]:
    """Selects each leaf of a value, depth first. A placed value is one leaf."""
    if not isinstance(value.type_signature, types.StructType):
        return [value]
    return [leaf for element in value for leaf in leaf_values(element)]


def to_block(arg: Any, hint: types.Type | None = None) -> blocks.Node:
    """The tree for anything that `to_value` takes. Python's numbers take the dtype of `hint`."""
    return trampoline.run(_to_block(arg, hint, ""))


def _to_block(arg: Any, hint: types.Type | None, path: str) -> trampoline.Steps[blocks.Node]:
    if isinstance(arg, Value):
        _note_use(arg._owner)
        return arg.comp
    if isinstance(arg, blocks.ComputationBuildingBlock):
        return arg
    if isinstance(arg, placements.PlacementLiteral):
        return blocks.Placement(arg)
    if isinstance(arg, computation.PolymorphicComputation) and isinstance(hint, types.FunctionType):
        arg = arg.fn_for_argument_type(hint.parameter)
    if isinstance(arg, computation.ConcreteComputation):
        return _function_block(arg)
    fields = containers.fields(arg)
    if fields is None or (isinstance(hint, types.TensorType) and _is_constant_list(arg)):
        return _constant(arg, hint, path)
    hints: list[types.Type | None] = [None] * len(fields)
    if isinstance(hint, types.StructType):
        order = leaves.match_fields([name for name, _ in fields], hint) or []
        for field_type, position in zip(hint, order, strict=False):
            hints[position] = field_type
    elements = []
    for index, (name, element) in enumerate(fields):
        node = yield _to_block(element, hints[index], text.extend_path(path, name, index))
        elements.append((name, node))
    return blocks.Struct(elements, type(arg))


def _function_block(comp: computation.ConcreteComputation) -> blocks.Node:
    """The computation's tree, with the Python containers that the computation is annotated with."""
    block = comp.to_building_block()
    if block.type_signature is comp.type_signature:
        return block
    return blocks.Block([("x", block)], blocks.Reference("x", comp.type_signature))


def _is_constant_list(arg: Any) -> bool:
    return type(arg) in (list, tuple) and not any(
        isinstance(leaf, types.TypedObject) for leaf in structure.flatten(arg)
    )


def _constant(arg: Any, hint: types.Type | None, path: str) -> blocks.Literal:
    if hasattr(arg, "numpy"):  # An eager tensor.
        arg = arg.numpy()
    is_numpy = isinstance(arg, (np.ndarray, np.generic))
    if not is_numpy and not isinstance(arg, (int, float, complex, str, bytes, list, tuple)):
        advice = "Use a traced value, a computation, a constant, or a container of these."
        if isinstance(arg, computation.PolymorphicComputation):
            advice = "Declare the types of this computation's parameters."
        elif callable(arg):
            advice = "Wrap a Python function with `tff.tensorflow.computation`."
        raise type_checks.MismatchError(
            f"{arg!r:.80}{f' at {path}' if path else ''} is no federated value. {advice}"
        )
    if isinstance(hint, types.TensorType) and not is_numpy:
        arg = arrays.to_array(arg, hint, path)
    tensor_type = arrays.infer_type(arg)
    assert isinstance(tensor_type, types.TensorType)
    return blocks.Literal(arg, tensor_type)
