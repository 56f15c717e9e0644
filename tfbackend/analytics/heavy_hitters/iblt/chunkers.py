"""Strings as a fixed number of integers, called chunks, with the first bytes in the lowest bits."""

import abc
import enum
import math

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks

_BYTES = [bytes([byte]) for byte in range(256)]


class CharacterEncoding(enum.Enum):
    """What the strings hold. `UNKNOWN` is for any bytes, and spends a chunk on the length."""

    UNKNOWN = 0
    UTF8 = 1


class Chunker(abc.ABC):
    """Turns a vector of strings into a matrix with a row of chunks for each, and back."""

    def __init__(self, width: int, chunk_bits: int, dtype: tf.DType) -> None:
        self._width, self._chunk_bits, self.dtype = width, chunk_bits, dtype
        self._data_chunks = math.ceil(8 * width / chunk_bits)

    @abc.abstractmethod
    def get_num_chunks(self) -> int:
        """The number of chunks for each string."""

    @abc.abstractmethod
    def encode_tensorflow(self, input_strings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the chunks, and the strings as far as the chunks hold them."""

    @abc.abstractmethod
    def decode_tensorflow(self, encoded_chunks: tf.Tensor) -> tf.Tensor:
        """Returns a string for each row of chunks. A vector is one row."""

    def _padded_bytes(self, strings: tf.Tensor) -> tf.Tensor:
        padded = tf.io.decode_raw(strings, tf.uint8, fixed_length=self._width)
        return tf.reshape(tf.cast(padded, self.dtype), [-1, self._width])

    def _packed(self, padded_bytes: tf.Tensor) -> tf.Tensor:
        return _regrouped(padded_bytes, 8, self._chunk_bits, self._data_chunks)

    def _unpacked(self, chunks: tf.Tensor) -> tf.Tensor:
        # The chunks of a cell that mixes several strings may be too wide.
        return _regrouped(chunks, self._chunk_bits, 8, self._width) % 256

    def _rows(self, chunks: tf.Tensor) -> tf.Tensor:
        rows, size = tf.convert_to_tensor(chunks, self.dtype), self.get_num_chunks()
        if rows.shape.rank is not None and rows.shape[-1:] not in ([size], [None]):
            raise ValueError(f"Each string has {size} chunks here; got the shape {rows.shape}.")
        return tf.reshape(rows, [-1, size])


class _TextChunker(Chunker):
    """Fills whole bytes of each chunk. Zero bytes at a string's end are taken for padding."""

    def get_num_chunks(self) -> int:
        return self._data_chunks

    def encode_tensorflow(self, input_strings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        strings = tf.reshape(tf.convert_to_tensor(input_strings, tf.string), [-1])
        padded = self._padded_bytes(strings)
        return self._packed(padded), _cut(strings, self._lengths(padded))

    def decode_tensorflow(self, encoded_chunks: tf.Tensor) -> tf.Tensor:
        padded = self._unpacked(self._rows(encoded_chunks))
        return _cut(_joined(padded), self._lengths(padded))

    def decode_python(self, encoded_chunks: np.ndarray) -> np.ndarray:
        """As `decode_tensorflow`, for arrays."""
        return self.decode_tensorflow(encoded_chunks).numpy().astype(np.bytes_)

    def _lengths(self, padded: tf.Tensor) -> tf.Tensor:
        ends = np.arange(1, self._width + 1)
        return tf.reduce_max(tf.sign(padded) * tf.constant(ends, self.dtype), axis=1)


class _BinaryChunker(Chunker):
    """The first chunk is the length, and the others are filled to the bit."""

    def get_num_chunks(self) -> int:
        return 1 + self._data_chunks

    def encode_tensorflow(self, input_strings: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        strings = tf.reshape(tf.convert_to_tensor(input_strings, tf.string), [-1])
        strings = tf.strings.substr(strings, 0, self._width)
        lengths = tf.cast(tf.strings.length(strings), self.dtype)[:, tf.newaxis]
        return tf.concat([lengths, self._packed(self._padded_bytes(strings))], axis=1), strings

    def decode_tensorflow(self, encoded_chunks: tf.Tensor) -> tf.Tensor:
        rows = self._rows(encoded_chunks)
        return _cut(_joined(self._unpacked(rows[:, 1:])), rows[:, 0])


def create_chunker(
    *,
    string_max_bytes: int,
    encoding: CharacterEncoding = CharacterEncoding.UTF8,
    max_chunk_value: int | None = None,
    dtype: tf.DType = tf.int64,
) -> Chunker:
    """Returns what turns strings into integers and back.

    Args:
      string_max_bytes: Longer strings are cut, even inside a character. For `UTF8` it is rounded
        up to fill the last chunk.
      encoding: What the strings hold.
      max_chunk_value: A bound on the chunks, of at least 256. Without one, text fills all the bits
        of `dtype`, and so may be negative.
      dtype: `tf.int32` or `tf.int64`.
    """
    width = checks.count(string_max_bytes, "string_max_bytes")
    if dtype not in (tf.int32, tf.int64):
        raise ValueError(f"dtype must be tf.int32 or tf.int64; got {dtype!r}.")
    dtype = tf.as_dtype(dtype)
    bound = (
        dtype.max if max_chunk_value is None else checks.count(max_chunk_value, "max_chunk_value")
    )
    least = 256 if encoding is CharacterEncoding.UTF8 else max(255, width)
    if not least <= bound <= dtype.max:
        raise ValueError(f"max_chunk_value must be from {least} to {dtype.max}; got {bound}.")
    bits = int(math.log2(bound))
    if encoding is CharacterEncoding.UNKNOWN:
        return _BinaryChunker(width, bits, dtype)
    if encoding is not CharacterEncoding.UTF8:
        raise ValueError(f"encoding must be CharacterEncoding.UTF8 or .UNKNOWN; got {encoding!r}.")
    size = dtype.size if max_chunk_value is None else bits // 8
    return _TextChunker(size * math.ceil(width / size), 8 * size, dtype)


def _regrouped(rows: tf.Tensor, old_bits: int, new_bits: int, columns: int) -> tf.Tensor:
    """Reads each row as a run of bits, and cuts that into `columns` numbers of `new_bits` each."""
    unit = math.gcd(old_bits, new_bits)
    have, wanted = rows.shape[1] * old_bits // unit, columns * new_bits // unit

    def shifts(bits: int) -> tf.Tensor:
        return tf.constant(np.arange(0, bits, unit), rows.dtype)

    if old_bits > unit:
        shifted = tf.bitwise.right_shift(rows[..., tf.newaxis], shifts(old_bits))
        rows = tf.reshape(tf.bitwise.bitwise_and(shifted, 2**unit - 1), [-1, have])
    if have != wanted:
        rows = tf.pad(rows[:, :wanted], [[0, 0], [0, max(wanted - have, 0)]])
    digits = tf.reshape(rows, [-1, columns, new_bits // unit])
    return tf.reduce_sum(tf.bitwise.left_shift(digits, shifts(new_bits)), axis=2)


def _joined(rows_of_bytes: tf.Tensor) -> tf.Tensor:
    return tf.strings.reduce_join(tf.gather(_BYTES, rows_of_bytes), axis=1)


def _cut(strings: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    return tf.strings.substr(strings, tf.zeros_like(lengths), lengths)
