"""The rule for `Dataset.shuffle`, which gives tf.data's own order for the same seed."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs.lowering import datasets, philox, randomness, sequences
from tfbackend.graphs.lowering.replay import Call, Rule, static_value
from tfbackend.graphs.lowering.scope import Scope, Symbolic, Value
from tfbackend.graphs.lowering.sequences import Dataset, View

_WHOLE_DATASET = -2  # As a buffer size: tf.data's UNKNOWN_CARDINALITY.


class _UnusedHandle(Symbolic):
    """A placeholder for a resource, which the real shuffle or cache would create for itself."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def tensor(self) -> tf.Tensor:
        return self._call.emit()[0]


def rules(rng: randomness.Rng) -> dict[str, Rule]:
    def rule(call: Call) -> Sequence[Value] | None:
        if all(static_value(seed) == 0 for seed in call.inputs[2:4]):
            call = call.with_inputs([*call.inputs[:2], *rng.new_seeds(), *call.inputs[4:]])
        return datasets.transformation(_shuffle)(call) or datasets.on_tf_data(call)

    return {"ShuffleDataset": rule, "ShuffleDatasetV3": rule}


def _shuffle(call: Call, parent: Dataset) -> Dataset | None:
    known_size = static_value(call.inputs[1])
    if not parent.is_finite and (known_size is None or known_size <= 0):
        return None
    scope = call.scope
    buffer_size, seed, seed2 = call.tensors(1, 4)
    is_whole = buffer_size == _WHOLE_DATASET
    scope.check(is_whole | (buffer_size > 0), "A shuffle's buffer_size must be positive.")
    reshuffles = call.attr("reshuffle_each_iteration")
    passes = scope.cell(tf.zeros([], tf.int64))

    def view(parent: Dataset) -> View:
        source = parent.open()
        stream = philox.Stream.of_seeds(seed, seed2)
        if reshuffles:  # Each pass takes its seeds from the next two words, of four in a block.
            block = philox.Stream.of_seeds(seed, seed2, passes.value // 2)
            pair = tf.gather(
                tf.reshape(randomness.words(scope, block, 4), [2, 2]), passes.value % 2
            )
            stream = philox.Stream.of_seeds(pair[0], pair[1])
            passes.value += 1
        size = parent.bound() if scope.xla else source.length
        window = tf.where(is_whole, source.length, buffer_size)
        order = _order(scope, randomness.words(scope, stream, size), source.length, window)
        return source.picked(source.length, lambda index: tf.gather(order, index))

    def shuffled(parent: Dataset) -> Dataset:
        varies = parent.varies or reshuffles
        return datasets.derived(call, parent, view=lambda: view(parent), varies=varies)

    if parent.is_finite:
        return shuffled(parent)
    # The first n elements out depend on only as many more going in as the buffer holds.
    return datasets.wanting_an_end(
        call, lambda n: shuffled(sequences.first(parent, n + int(known_size)))
    )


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


RULES: dict[str, Rule] = dict.fromkeys(
    ("DummySeedGenerator", "DummyMemoryCache"), lambda call: [_UnusedHandle(call)]
)
