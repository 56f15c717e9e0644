"""Rules for the ops that read a dataset: `reduce`, iterators, and the rest."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfbackend.graphs.lowering import passes, sequences
from tfbackend.graphs.lowering.replay import Call, Rule
from tfbackend.graphs.lowering.scope import CannotLower, Symbolic, Value, as_tensor
from tfbackend.graphs.lowering.sequences import Dataset, Element


@dataclasses.dataclass
class _Optional(Symbolic):
    has_value: tf.Tensor
    value: Callable[[], Element]

    def tensor(self) -> tf.Tensor:
        raise CannotLower("IteratorGetNextAsOptional, whose result is passed on whole")


class _Iterator(Symbolic):
    """Gets its `fetch` from the `MakeIterator` that follows its creation."""

    def __init__(self) -> None:
        self.graph = tf.compat.v1.get_default_graph()
        self.fetch: sequences.Fetch | None = None

    def tensor(self) -> tf.Tensor:
        raise CannotLower("an iterator, used by an op that needs a real one")


def _reduce(call: Call) -> Sequence[Value] | None:
    dataset, size = call.inputs[0], len(call.attr("Tstate").type)
    if not isinstance(dataset, Dataset):
        return None
    with call.scope.block():
        state = list(map(call.scope.cell, call.tensors(1, 1 + size), call.shapes("output_shapes")))

        def step(element: Element) -> None:
            arguments = [*(cell.value for cell in state), *element, *call.inputs[1 + size :]]
            for cell, result in zip(state, call.function("f")(arguments), strict=True):
                cell.value = as_tensor(result)

        dataset.for_each(step)
        return [cell.value for cell in state]


def _cardinality(call: Call) -> Sequence[Value] | None:
    dataset = call.inputs[0]
    if not (isinstance(dataset, Dataset) and dataset.is_counted and dataset.is_finite):
        return None
    with call.scope.undone():
        return [dataset.open().length]


def _single_element(call: Call) -> Sequence[Value] | None:
    dataset = call.inputs[0]
    if not isinstance(dataset, Dataset):
        return None
    # tf.data asks for a second element, to see that there is none.
    head = sequences.first(dataset, 2)
    with call.scope.new_iterator():
        view = head.open()
    call.scope.check(view.length == 1, "The dataset must have one element, not none or several.")
    with tf.control_dependencies(call.scope.pending_checks()):
        return view.at(tf.identity(tf.zeros([], tf.int64)))


def _new_iterator(call: Call) -> Sequence[Value] | None:
    return None if call.scope.keep_resources else [_Iterator()]


def _start_iterator(call: Call) -> Sequence[Value] | None:
    dataset, iterator = call.inputs
    if not isinstance(iterator, _Iterator):
        return None
    if not isinstance(dataset, Dataset) or iterator.graph is not tf.compat.v1.get_default_graph():
        iterator.tensor()
    assert isinstance(dataset, Dataset)
    with call.scope.new_iterator():
        iterator.fetch = passes.iterate(dataset)
    return []


def _next_optional(call: Call) -> Sequence[Value] | None:
    iterator = call.inputs[0]
    if not isinstance(iterator, _Iterator):
        return None
    if iterator.fetch is None:
        raise CannotLower(f"{call.node.op}, on an iterator that was never started")
    return [_Optional(*iterator.fetch())]


def _next(call: Call) -> Sequence[Value] | None:
    optional = _next_optional(call)
    return None if optional is None else _optional_value(call.with_inputs(optional))


def _has_value(call: Call) -> Sequence[Value] | None:
    optional = call.inputs[0]
    return [optional.has_value] if isinstance(optional, _Optional) else None


def _optional_value(call: Call) -> Sequence[Value] | None:
    optional = call.inputs[0]
    if not isinstance(optional, _Optional):
        return None
    call.scope.check(optional.has_value, "End of sequence")
    with tf.control_dependencies(call.scope.pending_checks()):
        return optional.value()


RULES: dict[str, Rule] = {
    "ReduceDataset": _reduce,
    "DatasetCardinality": _cardinality,
    "DatasetToSingleElement": _single_element,
    "AnonymousIteratorV3": _new_iterator,
    "MakeIterator": _start_iterator,
    "IteratorGetNext": _next,
    "IteratorGetNextAsOptional": _next_optional,
    "OptionalHasValue": _has_value,
    "OptionalGetValue": _optional_value,
}
