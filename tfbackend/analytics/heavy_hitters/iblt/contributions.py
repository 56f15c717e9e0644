"""Which of its strings a client gives to a count, and how much each counts."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.analytics import data_processing
from tfbackend.language import types

BATCHES_OF_STRINGS = types.SequenceType(types.TensorType(np.str_, [None]))


@dataclasses.dataclass(frozen=True)
class Contribution:
    """The limits on one client, as `build_iblt_computation` describes them.

    A sketch of text drops the zero bytes at a string's end. With `is_text`, strings that differ
    only in those are one already here, or a single client could pass for several.
    """

    max_words_per_user: int | None
    multi_contribution: bool
    batch_size: int
    string_max_bytes: int
    is_text: bool = True

    def __post_init__(self) -> None:
        checks.count(self.batch_size, "batch_size")
        checks.count(self.string_max_bytes, "string_max_bytes")
        if self.max_words_per_user is None:
            return
        cap = checks.count(self.max_words_per_user, "max_words_per_user")
        if self.multi_contribution and cap < self.batch_size:
            raise ValueError(
                f"Clients give whole batches, so with max_words_per_user={cap} and "
                f"batch_size={self.batch_size} they would give nothing. Use smaller batches."
            )

    def of(self, batches: tf.data.Dataset) -> tuple[tf.Tensor, tf.Tensor]:
        """Distinct strings, and their int64 counts."""
        cap, width = self.max_words_per_user, self.string_max_bytes
        if cap is None:
            strings, counts = data_processing.get_unique_elements_with_counts(batches, width)
        elif self.multi_contribution:
            strings, counts = data_processing.get_capped_elements_with_counts(
                batches, cap, self.batch_size, width
            )
        else:
            strings, counts = data_processing.get_top_elements_with_counts(batches, cap, width)
        if self.is_text:
            strings, which = tf.unique(tf.strings.regex_replace(strings, r"\x00+$", ""))
            counts = tf.math.unsorted_segment_sum(counts, which, tf.size(strings))
        return strings, counts if self.multi_contribution else tf.ones_like(counts)
