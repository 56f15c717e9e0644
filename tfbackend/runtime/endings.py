"""Whether a user's dataset ends, and how much is read of one that may not.

Partitioning uses this too, so it asks the dataset itself and imports no TensorFlow.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

from tfbackend import errors
from tfbackend.language import trampoline

# Reading this many elements of a generator takes about a minute.
MAX_ELEMENTS = 200_000
MAX_BYTES = 2 << 30
TOO_LONG = (
    f"This dataset may never end: it has given over {MAX_ELEMENTS:,} elements or "
    f"{MAX_BYTES >> 30} GiB, and nothing in it sets a length. Limit it with `take`, however "
    "large the count, or give a list."
)
NEVER_ENDS = (
    "This sequence never ends, so it cannot be read whole. Limit it with `take` or give `repeat` "
    "a count."
)
# Plain Python gives its elements far faster than tf.data does.
_PYTHON_FACTOR = 10
_TOO_MANY = (
    f"This iterator may never end: it has given over {_PYTHON_FACTOR * MAX_ELEMENTS:,} elements or "
    f"{MAX_BYTES >> 30} GiB. Give a list."
)
_INFINITE_CARDINALITY, _UNKNOWN_CARDINALITY = -1, -2
_LARGEST_INTEGER = 2**63 - 1
_OPEN_SOURCES = frozenset(
    {"DatasetFromGraph", "GeneratorDataset", "RandomDataset", "RandomDatasetV2"}
)
# Words in the names of tf.data's classes for tensors and files.
_FINITE_SOURCES = ("Slice", "Tensor", "List", "Record", "TextLine", "Csv", "Sql", "Files", "Load")


class Ending(enum.IntEnum):
    SURE = 0
    UNKNOWN = 1
    NEVER = 2


def of(dataset: Any) -> Ending:
    """What the ops that made a `tf.data.Dataset` show, where its cardinality may show nothing."""
    known: dict[int, Ending] = {}

    def visit(node: Any) -> trampoline.Steps[Ending]:
        if type(node).__name__ == "DatasetV1Adapter":
            return (yield visit(node._dataset))
        if id(node) not in known:
            inputs = []
            for each in node._inputs():
                inputs.append((yield visit(each)))
            known[id(node)] = _given(node, inputs)
        return known[id(node)]

    return _by_cardinality(dataset, trampoline.run(visit(dataset)))


def _given(dataset: Any, inputs: list[Ending]) -> Ending:
    kind, ending = type(dataset).__name__, max(inputs, default=Ending.SURE)
    if kind == "_ZipDataset":
        ending = min(inputs)
    elif kind == "_TakeDataset" and int(dataset._count) >= 0:
        ending = Ending.SURE
    elif kind == "_DirectedInterleaveDataset":  # It ends with its choices, or with its inputs.
        ending = min(inputs[0], max(inputs[1:]), Ending.UNKNOWN)
    elif kind == "_TakeWhileDataset":
        ending = min(ending, Ending.UNKNOWN)
    elif kind == "_RepeatDataset" and int(dataset._count) < 0:
        ending = Ending.NEVER
    elif not inputs and not any(word in kind for word in _FINITE_SOURCES):
        ending = Ending.UNKNOWN
    elif any(map(_may_make_endless, dataset._functions())):
        ending = max(ending, Ending.UNKNOWN)
    return ending if ending is Ending.SURE else _by_cardinality(dataset, ending)


def _by_cardinality(dataset: Any, otherwise: Ending) -> Ending:
    cardinality = int(dataset.cardinality())
    if cardinality == _UNKNOWN_CARDINALITY:
        return otherwise
    return Ending.NEVER if cardinality == _INFINITE_CARDINALITY else Ending.SURE


def _may_make_endless(wrapper: Any) -> bool:
    """Whether a function, such as that of a `flat_map`, may return a dataset that never ends."""
    function = wrapper.function
    if not any(output.dtype.name == "variant" for output in function.outputs):
        return False
    if any(captured.dtype.name == "variant" for captured in function.captured_inputs):
        return True
    graph_def = function.graph.as_graph_def()
    for nodes in (graph_def.node, *(each.node_def for each in graph_def.library.function)):
        numbers = {n.name: n.attr["value"].tensor.int64_val[:1] for n in nodes if n.op == "Const"}
        for node in nodes:
            if node.op in _OPEN_SOURCES:
                return True
            if node.op in ("RepeatDataset", "RangeDataset"):
                count = numbers.get(node.input[1].partition(":")[0])
                if node.op == "RepeatDataset" and not (count and count[0] >= 0):
                    return True
                if count and abs(count[0]) >= _LARGEST_INTEGER:
                    return True
    return False


def whole(value: Iterable[Any]) -> Iterable[Any]:
    """The elements of a dataset or any other iterable. Raises `InputError` if they do not end."""
    if hasattr(value, "as_numpy_iterator"):
        ending = of(value)
        if ending is Ending.NEVER:
            raise errors.InputError(NEVER_ENDS)
        return value if ending is Ending.SURE else limited(value)
    if isinstance(value, Sized):
        return value
    return _within(value, lambda _: 1, _PYTHON_FACTOR * MAX_ELEMENTS, _TOO_MANY)


def limited(items: Iterable[Any], elements_in: Callable[[Any], int] = lambda _: 1) -> Iterator[Any]:
    """A dataset's elements, or batches of them, as far as the limits allow."""
    return _within(items, elements_in, MAX_ELEMENTS, TOO_LONG)


def _within(
    items: Iterable[Any], elements_in: Callable[[Any], int], most: int, message: str
) -> Iterator[Any]:
    count = size = 0
    for item in items:
        count, size = count + elements_in(item), size + _bytes(item)
        if count > most or size > MAX_BYTES:
            raise errors.InputError(message)
        yield item


def _bytes(value: Any) -> int:
    if isinstance(value, Mapping | tuple):
        return sum(map(_bytes, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, list):
        return len(value) * _bytes(value[0]) if value else 0
    array = value.numpy() if hasattr(value, "numpy") else value
    if isinstance(array, bytes | str):
        return len(array)
    if getattr(array, "dtype", None) == "O":
        return sum(map(_bytes, array.flat))
    return getattr(array, "nbytes", 8)
