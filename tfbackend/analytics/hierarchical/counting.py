"""One client's histogram, and the limit on how many records it holds."""

import math

import tensorflow as tf

from tfbackend.aggregators import checks

_BATCH = 4096


def checked_range(lower_bound: object, upper_bound: object) -> tuple[float, float]:
    """The ends of the bins, for a user's arguments of these names."""
    lower, upper = (
        checks.number(lower_bound, "lower_bound"),
        checks.number(upper_bound, "upper_bound"),
    )
    if not -math.inf < lower <= upper < math.inf:
        raise ValueError(
            f"lower_bound and upper_bound must be finite and in order; got {lower} and {upper}."
        )
    return lower, upper


def counts_of(records: tf.data.Dataset, lower: float, upper: float, bins: int) -> tf.Tensor:
    """The int64 counts of equal bins from `lower` up to `upper`. Other records drop out."""

    def add(counts: tf.Tensor, batch: tf.Tensor) -> tf.Tensor:
        places = tf.floor((batch - lower) / ((upper - lower) / bins))
        places = tf.where((batch >= lower) & (batch < upper), places, -1.0)
        # Rounding may take a record just below `upper` past the last bin.
        return counts + _tally(tf.minimum(tf.cast(places, tf.int64), bins - 1), bins)

    return records.batch(_BATCH).reduce(tf.zeros([bins], tf.int64), add)


def sampled(counts: tf.Tensor, limit: int, are_distinct: bool) -> tf.Tensor:
    """The counts of up to `limit` of the records, or of the distinct ones, each as likely."""
    ends = tf.cumsum(tf.clip_by_value(counts, 0, 1) if are_distinct else tf.maximum(counts, 0))
    chosen = tf.random.shuffle(tf.range(ends[-1]))[:limit]
    return _tally(tf.searchsorted(ends, chosen, side="right"), counts.shape[0])


def _tally(places: tf.Tensor, bins: int) -> tf.Tensor:
    """Negative places count nowhere."""
    return tf.math.unsorted_segment_sum(tf.ones_like(places, tf.int64), places, bins)
