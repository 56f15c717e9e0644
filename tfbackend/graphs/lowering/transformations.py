"""Rules for the ops that make one dataset from another, element by element."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import inspection
from tfbackend.graphs.lowering import datasets, sequences
from tfbackend.graphs.lowering.replay import Call, Rule, hint_shape, static_value
from tfbackend.graphs.lowering.scope import Value, as_tensor
from tfbackend.graphs.lowering.sequences import Dataset, Element, Proceed, View, Visit


def _concatenate(call: Call, first: Dataset) -> Dataset | None:
    second = call.inputs[1]
    if not isinstance(second, Dataset):
        return None

    def stream(visit: Visit, proceed: Proceed) -> None:
        first.for_each(visit, proceed)
        second.for_each(visit, proceed)

    return datasets.derived(
        call,
        first,
        stream=stream,
        bound=lambda: first.bound() + second.bound(),
        is_finite=first.is_finite and second.is_finite,
        varies=first.varies or second.varies,
    )


def _map(call: Call, parent: Dataset) -> Dataset:
    captured = call.inputs[1 : 1 + len(call.attr("Targuments").type)]
    if not captured and call.replay.library.function(call.attr("f").name).does_nothing:
        return parent  # `unbatch` begins with such a map, which would hide `parent.unbatched`.

    def mapped(element: Element) -> Element:
        return _shaped(call, call.function("f")([*element, *captured]))

    def view() -> View:
        source = parent.open()
        return View(source.length, lambda index: mapped(source.at(index)))

    def stream(visit: Visit, proceed: Proceed) -> None:
        parent.for_each(lambda element: visit(mapped(element)), proceed)

    # A function with state must see the elements in their own order, whoever reads them later.
    is_stream = parent.view is None or _has_state(call, "f")
    way: dict[str, Any] = {"stream": stream} if is_stream else {"view": view}
    if (head := parent.head) is not None:
        way["head"] = lambda count: _map(call, head(count))
    return datasets.derived(call, parent, varies=_varies(call, parent, "f"), **way)


def _filter(call: Call, parent: Dataset) -> Dataset:
    def stream(visit: Visit, proceed: Proceed) -> None:
        def consider(element: Element) -> None:
            call.scope.when(_holds(call, element), lambda: visit(element))

        parent.for_each(consider, proceed)

    return datasets.derived(call, parent, stream=stream, varies=_varies(call, parent, "predicate"))


def _take_while(call: Call, parent: Dataset) -> Dataset:
    def stream(visit: Visit, proceed: Proceed) -> None:
        holds = call.scope.cell(tf.constant(True))

        def consider(element: Element) -> None:
            holds.value = _holds(call, element)
            call.scope.when(holds.value, lambda: visit(element))

        parent.for_each(consider, sequences.both(lambda: holds.value, proceed))

    return datasets.derived(call, parent, stream=stream, varies=_varies(call, parent, "predicate"))


def _scan(call: Call, parent: Dataset) -> Dataset:
    """Autograph turns `for element in dataset` into a scan and a reduce."""
    size = len(call.attr("Tstate").type)

    def stream(visit: Visit, proceed: Proceed) -> None:
        shapes = call.replay.library.parameter_shapes(call.attr("f").name)
        state = list(map(call.scope.cell, call.tensors(1, 1 + size), shapes))

        def step(element: Element) -> None:
            arguments = [*(cell.value for cell in state), *element, *call.inputs[1 + size :]]
            results = call.function("f")(arguments)
            for cell, result in zip(state, results, strict=False):
                cell.value = as_tensor(result)
            visit(_shaped(call, results[size:]))

        parent.for_each(step, proceed)

    return datasets.derived(call, parent, stream=stream, varies=_varies(call, parent, "f"))


def _flat_map(call: Call, parent: Dataset) -> Dataset:
    def stream(visit: Visit, proceed: Proceed) -> None:
        def expand(element: Element) -> None:
            (inner,) = call.function("f")([*element, *call.inputs[1:]])
            sequences.of_variant(call.scope, result.specs, inner).for_each(visit, proceed)

        parent.for_each(expand, proceed)

    may_not_end = "RepeatDataset" in call.replay.library.operations(call.attr("f").name)
    result = datasets.derived(
        call,
        parent,
        stream=stream,
        bound=sequences.unbounded,
        is_finite=parent.is_finite and not may_not_end,
        varies=_varies(call, parent, "f"),
    )
    return result


def _take(call: Call, parent: Dataset) -> Dataset:
    known = static_value(call.inputs[1])
    if known is not None and known >= 0:
        limited = sequences.first(parent, int(known))
    else:
        limited = sequences.taken(parent, _or_endless(as_tensor(call.inputs[1])))
    return dataclasses.replace(limited, variant=lambda: call.emit()[0])


def _skip(call: Call, parent: Dataset) -> Dataset:
    count = _or_endless(as_tensor(call.inputs[1]))

    def view() -> View:
        source = parent.open()
        if source.gather is None:  # Its elements are computed, and a skipped one may still fail.
            call.scope.repeat(tf.minimum(count, source.length), source.at)
        return source.picked(tf.maximum(source.length - count, 0), lambda index: index + count)

    def stream(visit: Visit, proceed: Proceed) -> None:
        seen = call.scope.cell(datasets.int64(0))

        def consider(element: Element) -> None:
            seen.value += 1
            call.scope.when(seen.value > count, lambda: visit(element))

        parent.for_each(consider, proceed)

    return datasets.derived(
        call, parent, **({"stream": stream} if parent.view is None else {"view": view})
    )


def _repeat(call: Call, parent: Dataset) -> Dataset:
    known = static_value(call.inputs[1])
    passes = _or_endless(as_tensor(call.inputs[1]))

    def view() -> View:
        source = parent.open()
        period = tf.maximum(source.length, 1)
        length = source.length * tf.minimum(passes, sequences.ENDLESS // period)
        return source.picked(length, lambda index: index % period)

    def stream(visit: Visit, proceed: Proceed) -> None:
        # Repeating nothing for ever must end.
        had_any = call.scope.cell(tf.constant(True))

        def note(element: Element) -> None:
            had_any.value = tf.constant(True)
            visit(element)

        def one_pass(_: tf.Tensor) -> None:
            had_any.value = passes < sequences.ENDLESS
            parent.for_each(note, proceed)

        call.scope.repeat(passes, one_pass, sequences.both(lambda: had_any.value, proceed))

    ends = known is not None and known >= 0
    return datasets.derived(
        call,
        parent,
        is_finite=parent.is_finite and bool(ends),
        bound=(lambda: parent.bound() * int(known)) if ends else sequences.unbounded,
        **({"stream": stream} if parent.view is None or parent.varies else {"view": view}),
    )


def _cache(call: Call, parent: Dataset) -> Dataset | None:
    in_memory = static_value(call.inputs[1]) == b""
    return parent if in_memory and not parent.varies else None


def _holds(call: Call, element: Element) -> tf.Tensor:
    (result,) = call.function("predicate")([*element, *call.inputs[1:]])
    return tf.reshape(as_tensor(result), [])


def _shaped(call: Call, results: Sequence[Value]) -> Element:
    element = [as_tensor(result) for result in results]
    for component, shape in zip(element, call.shapes("output_shapes"), strict=True):
        hint_shape(component, shape)
    return element


def _varies(call: Call, parent: Dataset, function_attr: str) -> bool:
    return parent.varies or _has_state(call, function_attr)


def _has_state(call: Call, function_attr: str) -> bool:
    operations = call.replay.library.operations(call.attr(function_attr).name)
    return any("Variable" in op or op in inspection.RANDOM_OPERATIONS for op in operations)


def _or_endless(count: tf.Tensor) -> tf.Tensor:
    return tf.where(count < 0, datasets.int64(sequences.ENDLESS), count)


# These change how a pipeline runs, and not what it gives.
_TUNING = (
    "MaxIntraOpParallelismDataset",
    "ModelDataset",
    "OptionsDataset",
    "PrefetchDataset",
    "RewriteDataset",
)

RULES: dict[str, Rule] = {
    "ConcatenateDataset": datasets.transformation(_concatenate),
    "MapDataset": datasets.transformation(_map),
    "ParallelMapDataset": datasets.transformation(_map),
    "ParallelMapDatasetV2": datasets.transformation(_map),
    "FilterDataset": datasets.transformation(_filter),
    "TakeWhileDataset": datasets.transformation(_take_while),
    "ScanDataset": datasets.transformation(_scan),
    "FlatMapDataset": datasets.transformation(_flat_map),
    "TakeDataset": datasets.transformation(_take),
    "SkipDataset": datasets.transformation(_skip),
    "RepeatDataset": datasets.transformation(_repeat),
    "CacheDataset": datasets.transformation(_cache),
    "CacheDatasetV2": datasets.transformation(_cache),
    **dict.fromkeys(_TUNING, datasets.transformation(lambda _, parent: parent)),
}
