"""Rules for the ops that make one dataset from tensors or from others."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import inspection
from tfbackend.graphs.lowering import sequences
from tfbackend.graphs.lowering.replay import Call, Rule, hint_shape, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Scope, Value, as_tensor
from tfbackend.graphs.lowering.sequences import Dataset, Element, Proceed, View, Visit


def element_specs(call: Call) -> list[tf.TensorSpec] | None:
    """Those of the dataset that the op makes, unless it makes none or nests datasets in it."""
    attrs = call.node.attrs
    dtypes = attrs.get("output_types") or attrs.get("Toutput_types")
    if dtypes is None or "output_shapes" not in attrs:
        return None
    pairs = zip(call.shapes("output_shapes"), dtypes.list.type, strict=True)
    specs = [tf.TensorSpec(shape, tf.as_dtype(dtype)) for shape, dtype in pairs]
    return None if any(spec.dtype == tf.variant for spec in specs) else specs


def made_by(call: Call, **fields: Any) -> Dataset:
    specs = element_specs(call)
    assert specs is not None
    return Dataset(call.scope, specs, lambda: call.emit()[0], **fields)


def derived(call: Call, parent: Dataset, **fields: Any) -> Dataset:
    """A dataset that is like its parent in all that `fields` do not say."""
    inherited = {
        "bound": parent.bound,
        "is_finite": parent.is_finite,
        "is_counted": parent.is_counted and "view" in fields,
        "varies": parent.varies,
    }
    return made_by(call, **{**inherited, **fields})


def transformation(build: Callable[[Call, Dataset], Dataset | None]) -> Rule:
    """The rule for an op whose first input is a dataset. `build` returns None to decline."""

    def rule(call: Call) -> Sequence[Value] | None:
        parent = call.inputs[0]
        if not isinstance(parent, Dataset) or element_specs(call) is None:
            return None
        result = build(call, parent)
        return None if result is None else [result]

    return rule


def on_tf_data(call: Call) -> Sequence[Value]:
    """Emits a tf.data op that no rule took. Later ops may still loop over what it makes."""
    if call.scope.xla:
        raise CannotLower(call.node.op)
    call.scope.blockers.append(call.node.op)
    outputs = call.emit()
    specs = element_specs(call) if "Dataset" in call.node.op else None
    if specs is not None and [output.dtype for output in outputs] == [tf.variant]:
        return [sequences.of_variant(call.scope, specs, outputs[0])]
    return outputs


def common_length(scope: Scope, tensors: Element) -> tf.Tensor:
    lengths = tf.stack([tf.shape(tensor, tf.int64)[0] for tensor in tensors])
    if len(tensors) > 1:
        scope.check(lengths == lengths[0], "Tensors to slice differ in length:", lengths)
    return lengths[0]


def _source(build: Callable[[Call], Dataset | None]) -> Rule:
    def rule(call: Call) -> Sequence[Value] | None:
        result = None if element_specs(call) is None else build(call)
        return None if result is None else [result]

    return rule


def _tensor_slices(call: Call) -> Dataset:
    columns = call.tensors()
    length = common_length(call.scope, columns)

    def pick(indices: tf.Tensor) -> Element:
        return [tf.gather(column, indices) for column in columns]

    size = columns[0].shape[0] if columns[0].shape.rank else None
    bound = sequences.unbounded if size is None else lambda: size
    return made_by(call, view=lambda: View(length, pick, pick), bound=bound)


def _single_element(call: Call) -> Dataset:
    element = call.tensors()
    return made_by(call, view=lambda: View(_int64(1), lambda _: element), bound=lambda: 1)


def _range(call: Call) -> Dataset | None:
    start, stop, step = call.tensors()
    known = [static_value(value) for value in call.inputs]
    if not known[2]:
        return None
    dtype = tf.as_dtype(call.attr("output_types").type[0])
    fields: dict[str, Any] = {}
    if None in known:
        length = tf.maximum(-((start - stop) // step), 0)
    else:
        first, last, stride = map(int, known)
        count = min(max(-((first - last) // stride), 0), sequences.ENDLESS)
        length = _int64(count)
        # `enumerate` and `counter` are ranges up to the largest integer.
        fields = {"bound": lambda: count} if count < sequences.ENDLESS else {"is_finite": False}

    def pick(indices: tf.Tensor) -> Element:
        return [tf.cast(start + indices * step, dtype)]

    return made_by(call, view=lambda: View(length, pick, pick), **fields)


def _zip(call: Call) -> Dataset | None:
    parents = [parent for parent in call.inputs if isinstance(parent, Dataset) and parent.can_open]
    if len(parents) < len(call.inputs):
        return None

    def view() -> View:
        views = [parent.open() for parent in parents]
        gathers = [view.gather for view in views if view.gather is not None]
        return View(
            functools.reduce(tf.minimum, [view.length for view in views]),
            lambda index: [part for view in views for part in view.at(index)],
            (lambda indices: [part for gather in gathers for part in gather(indices)])
            if len(gathers) == len(views)
            else None,
        )

    finite = [parent for parent in parents if parent.is_finite]
    return made_by(
        call,
        view=view,
        bound=finite[0].bound if finite else sequences.unbounded,
        is_finite=bool(finite),
        is_counted=all(parent.is_counted for parent in parents),
        varies=any(parent.varies for parent in parents),
    )


def _concatenate(call: Call, first: Dataset) -> Dataset | None:
    second = call.inputs[1]
    if not isinstance(second, Dataset):
        return None

    def stream(visit: Visit, proceed: Proceed) -> None:
        first.for_each(visit, proceed)
        second.for_each(visit, proceed)

    return derived(
        call,
        first,
        stream=stream,
        bound=lambda: first.bound() + second.bound(),
        is_finite=first.is_finite and second.is_finite,
        varies=first.varies or second.varies,
    )


def _map(call: Call, parent: Dataset) -> Dataset:
    captured = call.inputs[1 : 1 + len(call.attr("Targuments").type)]

    def mapped(element: Element) -> Element:
        return _shaped(call, call.function("f")([*element, *captured]))

    def view() -> View:
        source = parent.open()
        return View(source.length, lambda index: mapped(source.at(index)))

    def stream(visit: Visit, proceed: Proceed) -> None:
        parent.for_each(lambda element: visit(mapped(element)), proceed)

    way = {"stream": stream} if parent.view is None else {"view": view}
    return derived(call, parent, varies=_varies(call, parent, "f"), **way)


def _filter(call: Call, parent: Dataset) -> Dataset:
    def stream(visit: Visit, proceed: Proceed) -> None:
        def consider(element: Element) -> None:
            call.scope.when(_holds(call, element), lambda: visit(element))

        parent.for_each(consider, proceed)

    return derived(call, parent, stream=stream, varies=_varies(call, parent, "predicate"))


def _take_while(call: Call, parent: Dataset) -> Dataset:
    def stream(visit: Visit, proceed: Proceed) -> None:
        holds = call.scope.cell(tf.constant(True))

        def consider(element: Element) -> None:
            holds.value = _holds(call, element)
            call.scope.when(holds.value, lambda: visit(element))

        parent.for_each(consider, _both(lambda: holds.value, proceed))

    return derived(call, parent, stream=stream, varies=_varies(call, parent, "predicate"))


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

    return derived(call, parent, stream=stream, varies=_varies(call, parent, "f"))


def _flat_map(call: Call, parent: Dataset) -> Dataset:
    def stream(visit: Visit, proceed: Proceed) -> None:
        def expand(element: Element) -> None:
            (inner,) = call.function("f")([*element, *call.inputs[1:]])
            sequences.of_variant(call.scope, result.specs, inner).for_each(visit, proceed)

        parent.for_each(expand, proceed)

    may_not_end = "RepeatDataset" in call.replay.library.operations(call.attr("f").name)
    result = derived(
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
    count = _or_endless(as_tensor(call.inputs[1]))

    def view() -> View:
        source = parent.open()
        return dataclasses.replace(source, length=tf.minimum(source.length, count))

    def stream(visit: Visit, proceed: Proceed) -> None:
        taken = call.scope.cell(_int64(0))

        def take(element: Element) -> None:
            taken.value += 1
            visit(element)

        parent.for_each(take, _both(lambda: taken.value < count, proceed))

    fields: dict[str, Any] = {"stream": stream} if parent.view is None else {"view": view}
    if known is not None and known >= 0 and not parent.is_finite:
        fields |= {"is_finite": True, "bound": lambda: int(known)}
    return derived(call, parent, **fields)


def _skip(call: Call, parent: Dataset) -> Dataset:
    count = _or_endless(as_tensor(call.inputs[1]))

    def view() -> View:
        source = parent.open()
        return source.picked(tf.maximum(source.length - count, 0), lambda index: index + count)

    def stream(visit: Visit, proceed: Proceed) -> None:
        seen = call.scope.cell(_int64(0))

        def consider(element: Element) -> None:
            seen.value += 1
            call.scope.when(seen.value > count, lambda: visit(element))

        parent.for_each(consider, proceed)

    return derived(call, parent, **({"stream": stream} if parent.view is None else {"view": view}))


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

        call.scope.repeat(passes, one_pass, _both(lambda: had_any.value, proceed))

    ends = known is not None and known >= 0
    return derived(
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
    operations = call.replay.library.operations(call.attr(function_attr).name)
    has_state = any("Variable" in op or op in inspection.RANDOM_OPERATIONS for op in operations)
    return parent.varies or has_state


def _both(first: Callable[[], tf.Tensor], second: Proceed) -> Proceed:
    return first if second is None else lambda: first() & second()


def _or_endless(count: tf.Tensor) -> tf.Tensor:
    return tf.where(count < 0, _int64(sequences.ENDLESS), count)


def _int64(number: int) -> tf.Tensor:
    return tf.constant(number, tf.int64)


# These change how a pipeline runs, and not what it gives.
_TUNING = (
    "MaxIntraOpParallelismDataset",
    "ModelDataset",
    "OptionsDataset",
    "PrefetchDataset",
    "RewriteDataset",
)

RULES: dict[str, Rule] = {
    "TensorSliceDataset": _source(_tensor_slices),
    "TensorDataset": _source(_single_element),
    "RangeDataset": _source(_range),
    "ZipDataset": _source(_zip),
    "ConcatenateDataset": transformation(_concatenate),
    "MapDataset": transformation(_map),
    "ParallelMapDataset": transformation(_map),
    "ParallelMapDatasetV2": transformation(_map),
    "FilterDataset": transformation(_filter),
    "TakeWhileDataset": transformation(_take_while),
    "ScanDataset": transformation(_scan),
    "FlatMapDataset": transformation(_flat_map),
    "TakeDataset": transformation(_take),
    "SkipDataset": transformation(_skip),
    "RepeatDataset": transformation(_repeat),
    "CacheDataset": transformation(_cache),
    "CacheDatasetV2": transformation(_cache),
    **dict.fromkeys(_TUNING, transformation(lambda _, parent: parent)),
}
