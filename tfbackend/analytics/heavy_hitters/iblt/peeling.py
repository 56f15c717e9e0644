"""Reads the strings out of an IBLT.

A cell that holds one string shows it. Taking that string out of its other cells may leave them with
one, and so on. Each pass does this for all such cells at once, among those that last changed.
"""

from typing import NamedTuple

import tensorflow as tf

from tfbackend.analytics.heavy_hitters.iblt.layout import COUNT, Layout, added


class Peeled(NamedTuple):
    """The strings that could be read, each with its count and value, and the count of the rest."""

    strings: tf.Tensor
    counts: tf.Tensor
    values: tf.Tensor
    not_decoded: tf.Tensor


def peel(layout: Layout, sketch: tf.Tensor, values: tf.Tensor) -> Peeled:
    """Reads a sketch. It and `values` have a row for each cell."""

    def has_work(
        sketch: tf.Tensor, _: tf.Tensor, changed: tf.Tensor, *found: tf.Tensor
    ) -> tf.Tensor:
        # Each string empties a cell for good, unless a checksum matched by chance.
        return (tf.size(changed) > 0) & (tf.size(found[0]) < layout.num_cells)

    def one_pass(
        sketch: tf.Tensor, values: tf.Tensor, changed: tf.Tensor, *found: tf.Tensor
    ) -> list[tf.Tensor]:
        strings, pure = _lone_strings(layout, sketch, changed)
        entries, own_values = tf.gather(sketch, pure), tf.gather(values, pure)
        cells = layout.cells_of(strings)
        new = strings, entries[:, COUNT], own_values
        return [
            added(sketch, cells, -(entries % layout.field_size)),
            added(values, cells, -own_values),
            tf.unique(tf.reshape(cells, [-1])).y,
            *(tf.concat(pair, axis=0) for pair in zip(found, new, strict=True)),
        ]

    sketch %= layout.field_size
    occupied = tf.where(sketch[:, COUNT])[:, 0]
    start = [sketch, values, occupied, tf.zeros([0], tf.string), occupied[:0], values[:0]]
    shapes = [
        sketch.shape,
        values.shape,
        *(tf.TensorShape([None, *x.shape[1:]]) for x in start[2:]),
    ]
    sketch, _, _, strings, counts, found_values = tf.while_loop(has_work, one_pass, start, shapes)
    left = tf.reduce_sum(sketch[:, COUNT] % layout.field_size) // layout.repetitions
    return Peeled(strings, counts % layout.field_size, found_values, left)


def _lone_strings(
    layout: Layout, sketch: tf.Tensor, cells: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The strings that are alone in any of these cells, and one such cell for each."""
    field = layout.field
    totals = tf.gather(sketch, cells) % field.size
    # Each count is inverted once, and most cells have the same few.
    counts, which = tf.unique(totals[:, COUNT])
    means = field.times(totals, tf.gather(field.inverse(counts), which)[:, tf.newaxis])
    entries, strings = layout.entries_of(layout.chunker.decode_tensorflow(means[:, :COUNT]))
    is_own_cell = tf.reduce_any(tf.equal(layout.cells_of(strings), cells[:, tf.newaxis]), axis=1)
    lone = tf.where(tf.reduce_all(tf.equal(entries, means), axis=1) & is_own_cell)[:, 0]
    distinct, which = tf.unique(tf.gather(strings, lone))
    return distinct, tf.math.unsorted_segment_min(tf.gather(cells, lone), which, tf.size(distinct))
