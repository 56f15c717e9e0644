"""Rules for the ops that join several passes into one: zip, concatenate, repeat and flat_map."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs.lowering import datasets, passes, sequences
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Scope, as_tensor
from tfbackend.graphs.lowering.sequences import (
    Dataset,
    Element,
    Mode,
    Proceed,
    Reader,
    View,
    Visit,
)


def _zip(call: Call, first: Dataset) -> Dataset | None:
    scope, parents = call.scope, [parent for parent in call.inputs if isinstance(parent, Dataset)]
    if len(parents) < len(call.inputs):
        return None
    finite = [parent for parent in parents if parent.is_finite]
    lazy = [parent for parent in parents if not parent.is_direct]
    # As in `enumerate`: the one input that computes its elements also decides where the zip ends.
    ends_with_lazy = len(lazy) == 1 and all(p.is_endless for p in parents if p.is_direct)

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

    def reader(mode: Mode) -> Reader:
        # Inputs may share a shuffle, whose order depends on which of them begins a pass first.
        if len(lazy) > 1 or sum(parent.varies for parent in parents) > 1:
            mode = Mode.PAUSED
        inputs: list[View | Reader] = []
        for index, parent in enumerate(parents):
            with scope.within(call.node.name, index):
                own_mode = mode if ends_with_lazy else mode.stopping()
                inputs.append(parent.open() if parent.is_direct else parent.read(own_mode))
        return _zipped(scope, inputs)

    return datasets.joined(
        call,
        parents,
        view=view if not lazy or (ends_with_lazy and lazy[0].view) else None,
        reader=reader,
        bound=finite[0].bound if finite else sequences.unbounded,
        is_finite=bool(finite),
    )


def _zipped(scope: Scope, inputs: Sequence[View | Reader]) -> Reader:
    """Like tf.data, it asks every input for an element even when an earlier one had none."""
    views = [each for each in inputs if isinstance(each, View)]
    readers = [each for each in inputs if not isinstance(each, View)]
    length = functools.reduce(
        tf.minimum, [view.length for view in views], datasets.int64(sequences.ENDLESS)
    )
    position, more = scope.cell(datasets.int64(0)), scope.cell(tf.constant(True))

    def finish(later: Sequence[Reader]) -> None:
        more.value = tf.constant(False)
        for reader in later:
            passes.pull(scope, reader, lambda _: None)

    def run(visit: Visit, proceed: Proceed) -> None:
        def give(elements: list[Element]) -> None:
            own, index = iter(elements), position.value
            position.value += 1
            parts = [each.at(index) if isinstance(each, View) else next(own) for each in inputs]
            visit([component for part in parts for component in part])

        def complete(elements: list[Element]) -> None:
            if len(elements) == len(readers):
                scope.branch(position.value < length, [lambda: give(elements), lambda: finish(())])
                return
            reader, *later = readers[len(elements) :]
            found = passes.pull(scope, reader, lambda element: complete([*elements, element]))
            scope.when(~found, lambda: finish(later))

        wanted = sequences.both(lambda: more.value, proceed)
        readers[0](lambda element: complete([element]), wanted)
        scope.when(wanted(), lambda: finish(readers[1:]))

    return run


def _concatenate(call: Call, first: Dataset) -> Dataset | None:
    scope, second = call.scope, call.inputs[1]
    if not isinstance(second, Dataset):
        return None

    def reader(mode: Mode) -> Reader:
        with scope.within(call.node.name, 0):
            read_first = first.read(mode)
        with scope.within(call.node.name, 1):
            read_second = _begun_late(second, mode)

        def run(visit: Visit, proceed: Proceed) -> None:
            read_first(visit, proceed)
            read_second(visit, proceed)

        return run

    return datasets.joined(
        call,
        [first, second],
        reader=reader,
        bound=lambda: first.bound() + second.bound(),
        is_finite=first.is_finite and second.is_finite,
    )


def _begun_late(dataset: Dataset, mode: Mode) -> Reader:
    """A pass that begins when its first element is wanted, so one never reached costs no seed."""
    scope, site = dataset.scope, dataset.scope.site

    def run_once(visit: Visit, proceed: Proceed) -> None:
        with scope.at(site), scope.undone_unless(_wanted(proceed)):
            reader = dataset.read(mode)
        reader(visit, proceed)

    if mode is not Mode.PAUSED:
        return run_once
    if not (dataset.varies and dataset.is_plain):
        return dataset.read(mode)
    own, has_begun = passes.Restartable(dataset, tf.constant(False)), scope.cell(tf.constant(False))

    def run(visit: Visit, proceed: Proceed) -> None:
        scope.when(_wanted(proceed) & ~has_begun.value, own.restart)
        has_begun.value |= _wanted(proceed)
        own.reader(visit, proceed)

    return run


def _repeat(call: Call, parent: Dataset) -> Dataset:
    scope, known = call.scope, static_value(call.inputs[1])
    count = datasets.or_endless(as_tensor(call.inputs[1]))
    ends = bool(known is not None and known >= 0)

    def view() -> View:
        source = parent.open()
        period = tf.maximum(source.length, 1)
        length = source.length * tf.minimum(count, sequences.ENDLESS // period)
        return source.picked(length, lambda index: index % period)

    def reader(mode: Mode) -> Reader:
        # In tf.data a seeded op goes on from pass to pass, and with a new iterator it would not.
        if not parent.is_plain and (mode is Mode.PAUSED or scope.has_seeded_ops):
            return datasets.left_on_tf_data(call, result)
        own = passes.Restartable(parent, count > 0) if mode is Mode.PAUSED else None
        done, had_any = scope.cell(datasets.int64(0)), scope.cell(tf.constant(False))

        def end_pass() -> None:
            # Repeating nothing for ever must end.
            goes_on = had_any.value | (count < sequences.ENDLESS)
            done.value = tf.where(goes_on, done.value + 1, count)
            had_any.value = tf.constant(False)
            if own is not None:
                scope.when(done.value < count, own.restart)

        def run(visit: Visit, proceed: Proceed) -> None:
            def note(element: Element) -> None:
                had_any.value = tf.constant(True)
                visit(element)

            def one_pass() -> None:
                if own is None:
                    parent.read(mode)(note, proceed)
                    end_pass()
                else:
                    own.reader(note, proceed)
                    scope.when(_wanted(proceed), end_pass)

            scope.loop(sequences.both(lambda: done.value < count, proceed), one_pass)

        return run

    is_one_view = parent.is_direct or (parent.view is not None and ends and known > 0)
    result = datasets.derived(
        call,
        parent,
        view=view if is_one_view and not parent.varies else None,
        reader=reader,
        is_finite=parent.is_finite and ends,
        bound=(lambda: parent.bound() * int(known)) if ends else sequences.unbounded,
    )
    return result


def _flat_map(call: Call, parent: Dataset) -> Dataset:
    scope, function = call.scope, datasets.Function(call, "f", call.inputs[1:])

    def reader(mode: Mode) -> Reader:
        if mode is Mode.PAUSED:  # An inner dataset cannot outlive the loop step that makes it.
            return datasets.left_on_tf_data(call, result)
        source = parent.read(mode)

        def run(visit: Visit, proceed: Proceed) -> None:
            def expand(element: Element) -> None:
                inner = sequences.of_variant(scope, result.specs, *function(element))
                if scope.has_seeded_ops and not inner.is_plain:
                    raise CannotLower(f"{call.node.op}, with seeded ops and inner tf.data")
                with scope.within(call.node.name):
                    read_inner = inner.read(mode)
                read_inner(visit, proceed)

            source(expand, proceed)

        return run

    result = function.derived(
        parent,
        reader=reader,
        is_plain=False,
        bound=sequences.unbounded,
        is_finite=parent.is_finite and "RepeatDataset" not in function.operations,
    )
    return result


def _wanted(proceed: Proceed) -> tf.Tensor:
    return tf.constant(True) if proceed is None else proceed()


RULES: dict[str, Rule] = {
    "ZipDataset": datasets.transformation(_zip),
    "ConcatenateDataset": datasets.transformation(_concatenate),
    "RepeatDataset": datasets.transformation(_repeat),
    "FlatMapDataset": datasets.transformation(_flat_map),
}
