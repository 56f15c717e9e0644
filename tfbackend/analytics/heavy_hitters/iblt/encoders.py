"""Writes strings into an IBLT, with a count or a tensor for each."""

from collections.abc import Sequence
from typing import Any, Unpack

import tensorflow as tf

from tfbackend.analytics.heavy_hitters.iblt import layout
from tfbackend.graphs import flat_tracing


class _Encoder(layout.Layout):
    def __init__(
        self,
        capacity: int,
        string_max_bytes: int,
        *,
        drop_strings_above_max_length: bool = False,
        **settings: Unpack[layout.Keywords],
    ) -> None:
        super().__init__(capacity, string_max_bytes, **settings)
        self.drop_strings_above_max_length = drop_strings_above_max_length

    def compute_chunks(self, input_strings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each string's chunks, and the strings as far as the chunks hold them."""
        return self.chunker.encode_tensorflow(input_strings)

    def _rows(self, strings: tf.Tensor, numbers: tf.Tensor) -> list[tf.Tensor]:
        """The cells, the entry and the numbers of each string that is kept."""
        entries, held = self.entries_of(strings)
        rows = [self.cells_of(held), entries, numbers]
        if not self.drop_strings_above_max_length:
            return rows
        return [tf.boolean_mask(each, tf.equal(held, strings)) for each in rows]

    def _tables(self, cells: tf.Tensor, rows: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
        totals = layout.added(tf.zeros([self.num_cells, *shape[2:]], rows.dtype), cells, rows)
        return tf.reshape(totals, shape)


class IbltEncoder(_Encoder):
    """Makes sketches of strings and their counts.

    Args:
      capacity: How many distinct strings the summed sketch is to hold.
      string_max_bytes: Longer strings are cut. For `UTF8` it is rounded up to a whole chunk, which
        has three bytes by default.
      drop_strings_above_max_length: Whether longer strings are left out instead. This and all
        that follow are keywords.
      encoding: What the strings hold; by default `CharacterEncoding.UTF8`.
      seed: Chooses the hash functions; by default 0.
      repetitions: The number of tables; by default 3, which is the least.
      hash_family: "random" or "coupled", which is the default from a capacity of 100,000.
      hash_family_params: For "coupled", a dict with its `rescale_factor`.
      field_size: The prime that cells are kept modulo, by default 2**31 - 1. Counts must stay
        below it.
    """

    def compute_iblt(self, input_strings: Any, input_counts: Any = None) -> tf.Tensor:
        """Returns the sketch of a vector of strings. Each counts 1, or its int64 count."""
        strings = _vector_of_strings(input_strings)
        if input_counts is None:
            input_counts = tf.ones(tf.shape(strings), tf.int64)
        counts = tf.convert_to_tensor(input_counts, tf.int64)
        cells, entries, counts = self._rows(strings, _one_each(counts, strings, (), "input_counts"))
        entries = self.field.times(entries, counts[:, tf.newaxis] % self.field_size)
        return self._tables(cells, entries, self.iblt_shape) % self.field_size


class IbltTensorEncoder(_Encoder):
    """Makes sketches in which each string has a tensor of `value_shape`, which is summed as it is.

    The other arguments are those of `IbltEncoder`. An empty `value_shape` means no values.
    """

    def __init__(self, value_shape: Sequence[int] | None, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.value_shape = tuple(value_shape or ())
        self.iblt_values_shape = (*self.iblt_shape[:2], *self.value_shape)

    def compute_iblt(self, input_strings: Any, input_values: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the sketch of a vector of strings, which count 1 each, and of their values."""
        strings = _vector_of_strings(input_strings)
        if not self.value_shape:
            cells, entries, _ = self._rows(strings, strings)
            tables = tf.zeros([0], tf.int64)
        else:
            values = tf.convert_to_tensor(input_values, dtype_hint=tf.int64)
            values = _one_each(values, strings, self.value_shape, "input_values")
            cells, entries, values = self._rows(strings, values)
            tables = self._tables(cells, values, self.iblt_values_shape)
        return self._tables(cells, entries, self.iblt_shape) % self.field_size, tables


def _vector_of_strings(strings: Any) -> tf.Tensor:
    vector = tf.convert_to_tensor(strings, dtype_hint=tf.string)
    if vector.dtype != tf.string:
        raise TypeError(f"input_strings must be strings; got {vector.dtype.name}.")
    if not vector.shape.is_compatible_with([None]):
        raise ValueError(f"input_strings must be a vector; got the shape {vector.shape}.")
    return tf.ensure_shape(vector, [None])


def _one_each(rows: tf.Tensor, strings: tf.Tensor, shape: Sequence[int], name: str) -> tf.Tensor:
    """Returns the rows, which must be one of this shape for each string."""
    wanted = f"{name} must have a row of the shape {list(shape)} for each string"
    if not rows.shape.is_compatible_with([strings.shape[0], *shape]):
        raise ValueError(f"{wanted}; got {rows.shape} for {strings.shape[0]} strings.")
    fit = tf.equal(tf.shape(rows)[0], tf.size(strings))
    with tf.control_dependencies([flat_tracing.require(fit, f"{wanted}.")]):
        return tf.ensure_shape(rows, [None, *shape])
