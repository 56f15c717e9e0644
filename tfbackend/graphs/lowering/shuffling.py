"""The rule for `Dataset.shuffle`, which gives tf.data's own order for the same seed."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from tfbackend.graphs.lowering import buffers, datasets, philox, randomness, sequences
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import CannotLower, Scope, Symbolic, as_tensor
from tfbackend.graphs.lowering.sequences import Dataset, Element, Fetched, Mode, Reader, View

_WHOLE_DATASET = -2  # As a buffer size: tf.data's UNKNOWN_CARDINALITY.


class _UnusedHandle(Symbolic):
    """A placeholder for a resource, which the real shuffle or cache would create for itself."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def tensor(self) -> tf.Tensor:
        return self._call.emit()[0]


def _shuffle(call: Call, parent: Dataset) -> Dataset | None:
    if all(static_value(seed) == 0 for seed in call.inputs[2:4]):
        return None
    scope, known_size = call.scope, static_value(call.inputs[1])
    known_window = int(known_size) if known_size is not None and known_size > 0 else None
    buffer_size = as_tensor(call.inputs[1])
    is_whole = buffer_size == _WHOLE_DATASET
    scope.check(is_whole | (buffer_size > 0), "A shuffle's buffer_size must be positive.")
    window = tf.where(is_whole, datasets.int64(sequences.ENDLESS), tf.maximum(buffer_size, 1))
    seeds = _Seeds(call)

    def shuffled(parent: Dataset) -> Dataset:
        def view() -> View:
            stream = philox.Stream.of_seeds(*tf.unstack(seeds.for_new_pass()))
            source = parent.open()
            size = parent.bound() if scope.xla else source.length
            indices = _order(scope, randomness.words(scope, stream, size), source.length, window)
            order = scope.cell(indices, tf.TensorShape([size if scope.xla else None]))
            return source.picked(source.length, lambda index: tf.gather(order.value, index))

        def room() -> int:
            return parent.bound() if known_window is None else parent.bound_of_first(known_window)

        def reader(_: Mode) -> Reader:
            if parent.is_plain:
                return _through_a_buffer(parent, seeds.for_new_pass(), window, room)
            return datasets.left_on_tf_data(call, result)

        def head(count: int) -> Dataset:
            """The buffer is full when it gives an element, and is refilled only for the next."""
            assert known_window is not None
            needed = min(count + known_window - 1, sequences.ENDLESS)
            return shuffled(sequences.first(parent, needed))

        has_view = parent.is_finite and parent.can_open
        result = datasets.derived(
            call,
            parent,
            variant=seeds.variant,
            view=view if has_view else None,
            reader=reader,
            head=None if known_window is None else head,
            varies=parent.varies or call.attr("reshuffle_each_iteration"),
        )
        return result

    return shuffled(parent)


class _Seeds:
    """A shuffle's seeds, which may move on with each pass. We count those or tf.data does."""

    def __init__(self, call: Call) -> None:
        self._call, self._seeds = call, call.tensors(2, 4)
        self._reshuffles = call.attr("reshuffle_each_iteration")
        self._passes = call.scope.cell(tf.zeros([], tf.int64))
        self._variant = datasets.variant_of(call)
        self._counters: set[str] = set()

    def variant(self) -> tf.Tensor:
        self._counted_by("tf.data")
        return self._variant()

    def for_new_pass(self) -> tf.Tensor:
        self._counted_by("us")
        if not self._reshuffles:
            return tf.stack(self._seeds)
        number = self._passes.value
        self._passes.value += 1
        # Each pass takes its seeds from the next two words, of four in a block.
        block = philox.Stream.of_seeds(self._seeds[0], self._seeds[1], number // 2)
        pairs = tf.reshape(randomness.words(self._call.scope, block, 4), [2, 2])
        return tf.gather(pairs, number % 2)

    def _counted_by(self, counter: str) -> None:
        self._counters.add(counter)
        if self._reshuffles and len(self._counters) > 1:
            raise CannotLower(f"{self._call.node.op}, also read by an op that stays on tf.data")


def _through_a_buffer(
    parent: Dataset, pair: tf.Tensor, window: tf.Tensor, room: Callable[[], int]
) -> Reader:
    """The order of `_order`, a step at a time, so that nothing is read before tf.data would."""
    scope, source = parent.scope, parent.read(Mode.PAUSED)
    seeds = scope.cell(pair)
    ring = [buffers.new_buffer(scope, spec, room) for spec in parent.specs]
    filled, given = scope.cell(datasets.int64(0)), scope.cell(datasets.int64(0))

    def store(element: Element) -> None:
        for buffer, component in zip(ring, element, strict=True):
            buffer.put(component, filled.value % window)
        filled.value += 1

    def give() -> Element:
        time = given.value
        given.value += 1
        block = philox.Stream.of_seeds(seeds.value[0], seeds.value[1], time // 4)
        word = tf.gather(randomness.words(scope, block, 4), time % 4)
        target = (time + word % (filled.value - time)) % window
        element = [buffer.at(target) for buffer in ring]
        for buffer in ring:
            buffer.put(buffer.at(time % window), target)
        return element

    def fetch() -> Fetched:
        source(store, lambda: filled.value - given.value < window)
        return Fetched(filled.value > given.value, give)

    return sequences.fetching(scope, fetch)


def _order(scope: Scope, words: tf.Tensor, length: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
    """A shuffle buffer's output for the inputs 0, 1, 2..., without a step for each element.

    At time t the buffer gives what is in slot `target[t]`, drawn from the `window` slots that start
    at t, and refills that slot from slot t. Words past `length` are padding.
    """
    size = tf.size(words, tf.int64)
    time = tf.range(size)
    target = time + words % tf.maximum(tf.minimum(window, length - time), 1)

    # At time t, slot t holds t, or what the last slot to refill it held in its own time.
    refiller = tf.math.unsorted_segment_max(tf.where(target > time, time, -1), target, size)
    with scope.block():
        held = scope.cell(tf.where(refiller >= 0, refiller, time))
        reach = scope.cell(tf.ones([], tf.int64))

        def follow_twice_as_far() -> None:
            held.value = tf.gather(held.value, held.value)
            reach.value *= 2

        scope.loop(lambda: reach.value < length, follow_twice_as_far)

    # Sorted by slot and then by time, each visit to a slot follows the one that last refilled it.
    visits = -tf.math.top_k(-(target * size + time), tf.cast(size, tf.int32)).values
    slot, when = visits // size, visits % size
    previous = tf.concat([[tf.constant(-1, tf.int64)], visits], 0)[:-1]
    was_refilled = previous // size == slot
    given = tf.where(was_refilled, tf.gather(held.value, previous % size), slot)
    return tf.math.unsorted_segment_sum(given, when, size)


RULES: dict[str, Rule] = {
    **dict.fromkeys(randomness.SHUFFLES, datasets.transformation(_shuffle)),
    **dict.fromkeys(("DummySeedGenerator", "DummyMemoryCache"), lambda call: [_UnusedHandle(call)]),
}
