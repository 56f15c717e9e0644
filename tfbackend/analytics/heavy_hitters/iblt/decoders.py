"""TFF's ways to read an IBLT, as tensors or as dicts."""

import collections
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from tfbackend.analytics.heavy_hitters.iblt import layout, peeling


class _Decoder(layout.Layout):
    def __init__(
        self, iblt: Any, capacity: int, string_max_bytes: int, **settings: Unpack[layout.Keywords]
    ) -> None:
        super().__init__(capacity, string_max_bytes, **settings)
        self.iblt = iblt

    def decode_string_from_chunks(self, chunks: tf.Tensor) -> tf.Tensor:
        """Returns the one string that a vector of chunks holds."""
        return self.chunker.decode_tensorflow(chunks)[0]

    def _peel(self, values: Any = None, value_shape: Sequence[int] = ()) -> peeling.Peeled:
        sketch = tf.cast(self._by_cell(self.iblt, self.iblt_shape[2:], "iblt"), tf.int64)
        if not value_shape:
            peeled = peeling.peel(self, sketch, tf.zeros([self.num_cells, 1], tf.int64))
            return peeled._replace(values=tf.zeros([0], tf.int64))
        return peeling.peel(self, sketch, self._by_cell(values, value_shape, "iblt_values"))

    def _by_cell(self, tables: Any, cell_shape: Sequence[int], name: str) -> tf.Tensor:
        tensor = tf.convert_to_tensor(tables, dtype_hint=tf.int64)
        shape = (*self.iblt_shape[:2], *cell_shape)
        if not tensor.shape.is_compatible_with(shape):
            raise ValueError(
                f"{name} has the shape {tensor.shape}, but these settings give {shape}. "
                "Give the decoder those of the encoder."
            )
        return tf.reshape(tensor, [self.num_cells, *cell_shape])


class IbltDecoder(_Decoder):
    """Reads a sketch, or a sum of sketches, that an `IbltEncoder` with the same arguments made."""

    def get_freq_estimates_tf(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the strings, their counts, and the total count of those that cannot be read."""
        peeled = self._peel()
        return peeled.strings, peeled.counts, peeled.not_decoded

    def get_freq_estimates(self) -> dict[str | None, int]:
        """Returns each text's count, and under `None` that of any that cannot be read."""
        return _counts_by_text(self._peel())


class IbltTensorDecoder(_Decoder):
    """Reads the pair of sketches that an `IbltTensorEncoder` with the same arguments made."""

    def __init__(
        self,
        iblt: Any,
        iblt_values: Any,
        value_shape: Sequence[int] | None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(iblt, *args, **kwargs)
        self.iblt_values, self.value_shape = iblt_values, tuple(value_shape or ())

    def get_freq_estimates_tf(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns the strings, their counts, their values, and the count of the unread."""
        strings, counts, values, not_decoded = self._peel(self.iblt_values, self.value_shape)
        return strings, counts, values, not_decoded

    def get_freq_estimates(self) -> tuple[dict[str | None, int], dict[str | None, Any]]:
        """Returns the counts as `IbltDecoder` does, and each text's value as a list."""
        peeled = self._peel(self.iblt_values, self.value_shape)
        values = _summed_by_text(peeled.strings, peeled.values) if self.value_shape else {}
        return _counts_by_text(peeled), values


def decode_iblt_tf(
    iblt: Any, capacity: int, string_max_bytes: int, **settings: Unpack[layout.Keywords]
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns `get_freq_estimates_tf()` of the `IbltDecoder` with these arguments."""
    return IbltDecoder(iblt, capacity, string_max_bytes, **settings).get_freq_estimates_tf()


def decode_iblt_tensor_tf(
    iblt: Any,
    iblt_values: Any,
    capacity: int,
    string_max_bytes: int,
    value_shape: Sequence[int] | None,
    **settings: Unpack[layout.Keywords],
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns `get_freq_estimates_tf()` of the `IbltTensorDecoder` with these arguments."""
    decoder = IbltTensorDecoder(
        iblt, iblt_values, value_shape, capacity, string_max_bytes, **settings
    )
    return decoder.get_freq_estimates_tf()


def _counts_by_text(peeled: peeling.Peeled) -> dict[str | None, int]:
    counts = _summed_by_text(peeled.strings, peeled.counts)
    return counts | ({None: int(peeled.not_decoded)} if peeled.not_decoded else {})


def _summed_by_text(strings: tf.Tensor, numbers: tf.Tensor) -> dict[str | None, Any]:
    """Strings that were cut inside a character lose it, and so may give the same text."""
    if not tf.executing_eagerly():
        raise NotImplementedError("A graph cannot return a dict. Use get_freq_estimates_tf there.")
    groups = collections.defaultdict(list)
    for string, number in zip(strings.numpy(), numbers.numpy(), strict=True):
        groups[string.decode("utf-8", "ignore")].append(number)
    return {text: np.sum(group, axis=0).tolist() for text, group in groups.items()}
