"""The integers that a clipped vector is rounded to: how fine they are, and how far it can land.

See Kairouz et al. (2021), "The Distributed Discrete Gaussian Mechanism for Federated Learning with
Secure Aggregation", section 4. Lengths here are in steps of the grid.
"""

import dataclasses
import math
import statistics

import tensorflow as tf

from tfbackend.privacy import skellam

# An entry of the sum wraps around once in 10,000 times.
_DEVIATIONS_THAT_FIT = statistics.NormalDist().inv_cdf(1 - 1e-4 / 2)
_FINEST_SCALE = 1e6
# By Hoeffding's inequality, random rounding passes its bound with a chance of exp(-6**2 / 2).
_ROUNDING_DEVIATIONS = 6
_SLACK = 1 + 1e-4


def least_bits(clients: int) -> int:
    """The fewest bits that leave room for that many clients' values beside their rounding."""
    room = max(clients, math.sqrt(clients) * _DEVIATIONS_THAT_FIT)
    return math.ceil(math.log2(room))


@dataclasses.dataclass(frozen=True)
class Grid:
    """The grid for one size of vector.

    Attributes:
        size: The number of entries.
        bits: The sum is modulo `2**bits`.
        clients: How many are expected.
        multiplier: The deviation of the noise on the sum, over the clipping norm.
    """

    size: int
    bits: int
    clients: int
    multiplier: float

    @property
    def largest_radius(self) -> float:
        """The longest that the clipping norm may be, if the noised sum is to fit the bits."""
        room = (2.0**self.bits / _DEVIATIONS_THAT_FIT) ** 2 - self.clients
        return math.sqrt(room / (self.clients**2 / self.size + self.multiplier**2)) / 2

    @property
    def least_radius(self) -> float:
        """However small the norm gets, it stays so long that rounding adds a thousandth at most."""
        return min(1000 * math.sqrt(self.size), self.largest_radius)

    @property
    def true_multiplier(self) -> float:
        """That of a Gaussian mechanism that reveals as much. A longer radius only raises it."""
        radius = self.least_radius
        deviation = skellam.gaussian_deviation((self.multiplier * radius) ** 2)
        return deviation / min(self._rounded_norms(radius))

    def radius(self, bound: tf.Tensor) -> tf.Tensor:
        """The length of that clipping norm."""
        wanted = _FINEST_SCALE * tf.cast(bound, tf.float64)
        least, largest = (
            tf.constant(x, tf.float64) for x in (self.least_radius, self.largest_radius)
        )
        return tf.where(wanted > least, tf.minimum(wanted, largest), least)

    def scale(self, bound: tf.Tensor) -> tf.Tensor:
        """How many steps make one unit of the values."""
        return self.radius(bound) / tf.cast(bound, tf.float64)

    def sensitivity(self, bound: tf.Tensor) -> tf.Tensor:
        """The norm that no result of `rounded` exceeds."""
        return tf.minimum(*self._rounded_norms(self.radius(bound)))

    def rounded(self, vector: tf.Tensor, bound: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """A vector clipped and rounded at random, or zeros if not finite; and its former norm."""
        wide = tf.cast(vector, tf.float64)
        norm = tf.sqrt(2 * tf.nn.l2_loss(wide))
        factor = self.radius(bound) / tf.maximum(norm, tf.cast(bound, tf.float64))
        is_sound = tf.math.is_finite(norm) & tf.math.is_finite(factor)
        scaled = tf.math.multiply_no_nan(wide, tf.where(is_sound, factor, tf.zeros_like(factor)))
        unbiased = tf.floor(scaled + tf.cast(tf.random.uniform([self.size]), tf.float64))
        fits = tf.sqrt(2 * tf.nn.l2_loss(unbiased)) <= self.sensitivity(bound)
        # The cast rounds towards zero, which never lengthens a vector.
        return tf.cast(tf.where(fits, unbiased, scaled), tf.int64), tf.cast(norm, tf.float32)

    def _rounded_norms(self, radius: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """What a rounded vector's norm always stays within, and what it almost always does."""
        radius, root = radius * _SLACK, math.sqrt(self.size)
        likely = radius**2 + self.size / 4 + _ROUNDING_DEVIATIONS * (radius + root / 2)
        return radius + root, likely**0.5
