"""Rules for the ops that make one dataset from another, element by element."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfbackend.graphs import canonical
from tfbackend.graphs.lowering import datasets, sequences
from tfbackend.graphs.lowering.replay import Call, Rule, hint_shape, static_value
from tfbackend.graphs.lowering.scope import Value, as_tensor
from tfbackend.graphs.lowering.sequences import (
    Dataset,
    Element,
    Fetch,
    Fetched,
    Mode,
    Reader,
    View,
    Visit,
)


def _each(source: Reader, handle: Callable[[Element, Visit], None]) -> Reader:
    return lambda visit, proceed: source(lambda element: handle(element, visit), proceed)


def _map(call: Call, parent: Dataset) -> Dataset:
    captured = call.inputs[1 : 1 + len(call.attr("Targuments").type)]
    if not captured and call.replay.library.function(call.attr("f").name).does_nothing:
        return parent  # `unbatch` begins with such a map, which would hide `parent.unbatched`.
    function = datasets.Function(call, "f", captured)

    def mapped(element: Element) -> Element:
        return _shaped(call, function(element))

    def over(parent: Dataset) -> Dataset:
        def view() -> View:
            source = parent.open()
            return View(source.length, lambda index: mapped(source.at(index)))

        def fetcher() -> Fetch:
            assert parent.fetcher is not None
            fetch = parent.fetcher()

            def fetch_mapped() -> Fetched:
                has_value, value = fetch()
                return Fetched(has_value, lambda: mapped(value()))

            return fetch_mapped

        # Any other function must see the elements that tf.data gives it, once each and in order.
        is_pure = function.is_pure
        return function.derived(
            parent,
            view=view if is_pure and parent.view else None,
            fetcher=fetcher if is_pure and parent.fetcher else None,
            reader=lambda mode: _each(parent.read(mode), lambda each, visit: visit(mapped(each))),
            head=(lambda count: over(sequences.first(parent, count))) if parent.head else None,
        )

    return over(parent)


def _filter(call: Call, parent: Dataset) -> Dataset:
    predicate = datasets.Function(call, "predicate", call.inputs[1:])

    def consider(element: Element, visit: Visit) -> None:
        call.scope.when(_holds(predicate, element), lambda: visit(element))

    return predicate.derived(parent, reader=lambda mode: _each(parent.read(mode), consider))


def _take_while(call: Call, parent: Dataset) -> Dataset:
    predicate = datasets.Function(call, "predicate", call.inputs[1:])

    def reader(mode: Mode) -> Reader:
        source, holds = parent.read(mode.stopping()), call.scope.cell(tf.constant(True))

        def consider(element: Element, visit: Visit) -> None:
            holds.value = _holds(predicate, element)
            call.scope.when(holds.value, lambda: visit(element))

        run = _each(source, consider)
        return lambda visit, proceed: run(visit, sequences.both(lambda: holds.value, proceed))

    return predicate.derived(parent, reader=reader)


def _scan(call: Call, parent: Dataset) -> Dataset:
    """Autograph turns `for element in dataset` into a scan and a reduce."""
    size = len(call.attr("Tstate").type)
    function = datasets.Function(call, "f", call.inputs[1 + size :])

    def reader(mode: Mode) -> Reader:
        source = parent.read(mode)
        shapes = call.replay.library.parameter_shapes(call.attr("f").name)
        state = list(map(call.scope.cell, call.tensors(1, 1 + size), shapes))

        def step(element: Element, visit: Visit) -> None:
            results = function([*(cell.value for cell in state), *element])
            for cell, result in zip(state, results, strict=False):
                cell.value = as_tensor(result)
            visit(_shaped(call, results[size:]))

        return _each(source, step)

    return function.derived(parent, reader=reader)


def _take(call: Call, parent: Dataset) -> Dataset:
    known = static_value(call.inputs[1])
    if known is not None and known < 0:
        return parent
    if known is None:
        limited = sequences.taken(parent, datasets.or_endless(as_tensor(call.inputs[1])))
    else:
        limited = sequences.first(parent, int(known))
    return dataclasses.replace(limited, variant=datasets.variant_of(call))


def _skip(call: Call, parent: Dataset) -> Dataset:
    scope, count = call.scope, as_tensor(call.inputs[1])
    known = static_value(call.inputs[1])
    if known is None or known < 0:  # A negative count skips everything, and reads nothing.
        parent = sequences.taken(parent, tf.cast(count >= 0, tf.int64) * sequences.ENDLESS)
        count = tf.maximum(count, 0)

    def view() -> View:
        source = parent.open()
        return source.picked(tf.maximum(source.length - count, 0), lambda index: index + count)

    def reader(mode: Mode) -> Reader:
        source, seen = parent.read(mode), scope.cell(datasets.int64(0))

        def consider(element: Element, visit: Visit) -> None:
            seen.value += 1
            scope.when(seen.value > count, lambda: visit(element))

        return _each(source, consider)

    return datasets.derived(call, parent, view=view if parent.view else None, reader=reader)


def _cache(call: Call, parent: Dataset) -> Dataset | None:
    """Where every pass is the same, computing it again cannot be told from storing it."""
    if static_value(call.inputs[1]) != b"":
        return None
    if not parent.varies:
        return parent
    # tf.data forgets a pass that stops early, so only a cache that is filled at once can be stored.
    if not (canonical.is_filled_cache(call.node.attrs) and parent.is_finite):
        return None
    with call.scope.block(), call.scope.new_iterator():
        stored = sequences.gathered(parent, parent.read(Mode.WHOLE), parent.bound)
    return sequences.of_view(call.scope, parent.specs, stored, parent.bound)


def _holds(predicate: datasets.Function, element: Element) -> tf.Tensor:
    (result,) = predicate(element)
    return tf.reshape(as_tensor(result), [])


def _shaped(call: Call, results: Sequence[Value]) -> Element:
    element = [as_tensor(result) for result in results]
    for component, shape in zip(element, call.shapes("output_shapes"), strict=True):
        hint_shape(component, shape)
    return element


# These change how a pipeline runs, and not what it gives.
_TUNING = (
    "MaxIntraOpParallelismDataset",
    "ModelDataset",
    "OptionsDataset",
    "PrefetchDataset",
    "RewriteDataset",
)

RULES: dict[str, Rule] = {
    "MapDataset": datasets.transformation(_map),
    "ParallelMapDataset": datasets.transformation(_map),
    "ParallelMapDatasetV2": datasets.transformation(_map),
    "FilterDataset": datasets.transformation(_filter),
    "TakeWhileDataset": datasets.transformation(_take_while),
    "ScanDataset": datasets.transformation(_scan),
    "TakeDataset": datasets.transformation(_take),
    "SkipDataset": datasets.transformation(_skip),
    "CacheDataset": datasets.transformation(_cache),
    "CacheDatasetV2": datasets.transformation(_cache),
    **dict.fromkeys(_TUNING, datasets.transformation(lambda _, parent: parent)),
}
