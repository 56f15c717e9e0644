"""Which cell of each of an IBLT's tables a string goes to. The salts are part of TFF's format."""

import abc

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks


class HyperEdgeHasher(abc.ABC):
    """Gives each string one place in each of `repetitions` tables of `table_size` cells."""

    def __init__(self, seed: int, table_size: int, repetitions: int) -> None:
        if not isinstance(seed, int | np.integer):
            raise TypeError(f"seed must be an integer; got {seed!r}.")
        self._table_size = checks.count(table_size, "table_size")
        self._salts = [f"{seed + table};" for table in range(checked_repetitions(repetitions))]

    @abc.abstractmethod
    def places(self, strings: tf.Tensor) -> tf.Tensor:
        """Returns an int64 matrix, with a row for each string and a column for each table."""

    def get_hash_indices_tf(self, input_strings: tf.Tensor) -> tf.Tensor:
        """Returns `(i, table, place)` at index `[i, table]`, for string number `i`."""
        places = self.places(tf.convert_to_tensor(input_strings, tf.string))
        rows, tables = (tf.range(size) for size in tf.unstack(tf.shape(places, tf.int64), 2))
        return tf.stack([*tf.meshgrid(rows, tables, indexing="ij"), places], axis=2)

    def _salted(self, strings: tf.Tensor) -> tf.Tensor:
        return tf.constant(self._salts) + strings[:, tf.newaxis]


class RandomHyperEdgeHasher(HyperEdgeHasher):
    """Picks a string's places independently of each other."""

    def places(self, strings: tf.Tensor) -> tf.Tensor:
        return tf.strings.to_hash_bucket_fast(self._salted(strings), self._table_size)


class CoupledHyperEdgeHasher(HyperEdgeHasher):
    """Picks a string's places near each other, so that large tables can be fuller (Walzer, 2021).

    They lie within a window of `table_size / (rescale_factor + 1)` cells.
    """

    def __init__(self, seed: int, table_size: int, repetitions: int, rescale_factor: float) -> None:
        super().__init__(seed, table_size, repetitions)
        self._windows = checks.positive(rescale_factor, "rescale_factor")
        if self._windows > table_size - 1:
            raise ValueError(
                f"rescale_factor must be at most table_size - 1, which is {table_size - 1}; "
                f"got {rescale_factor}."
            )

    def get_hash_indices_tf(self, data_strings: tf.Tensor) -> tf.Tensor:
        """As in `RandomHyperEdgeHasher`. TFF gives the argument another name here."""
        return super().get_hash_indices_tf(data_strings)

    def places(self, strings: tf.Tensor) -> tf.Tensor:
        centres = _fraction(strings[:, tf.newaxis]) * self._windows + 0.5
        offsets = _fraction(self._salted(strings)) - 0.5
        places = (centres + offsets) * (self._table_size / (self._windows + 1))
        # Rounding in float32 can reach the table's end.
        return tf.minimum(tf.cast(places, tf.int64), self._table_size - 1)


def checked_repetitions(repetitions: int) -> int:
    """Returns a number of tables with which an IBLT can be read."""
    if checks.count(repetitions, "repetitions") < 3:
        raise ValueError(f"repetitions must be at least 3; got {repetitions}.")
    return int(repetitions)


def _fraction(strings: tf.Tensor) -> tf.Tensor:
    """A hash from 0 to 1."""
    return tf.cast(tf.strings.to_hash_bucket_fast(strings, tf.int32.max), tf.float32) / tf.int32.max
