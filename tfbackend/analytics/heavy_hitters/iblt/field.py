"""Arithmetic on int64 tensors modulo a prime."""

import math

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks

_LOW_BITS = 20
# The least field holds a byte. In the largest, a number times half of another fits in 63 bits.
_SIZES = range(257, 2 ** (2 * _LOW_BITS))


class PrimeField:
    """Operands must be from 0 to `size - 1`, as results are."""

    def __init__(self, size: int) -> None:
        self.size = checks.count(size, "field_size")
        if self.size not in _SIZES or not _is_prime(self.size):
            raise ValueError(
                f"field_size must be a prime from 257 to 2**40, such as 2**31 - 1; got {size}."
            )

    def times(self, left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
        if self.size**2 < 2**63:
            return left * right % self.size
        high, low = right // 2**_LOW_BITS, right % 2**_LOW_BITS
        return (left * high % self.size * 2**_LOW_BITS + left * low) % self.size

    def inverse(self, numbers: tf.Tensor) -> tf.Tensor:
        """By Fermat's little theorem, it is the power `size - 2`."""
        power = numbers
        for bit in f"{self.size - 2:b}"[1:]:
            power = self.times(power, power)
            if bit == "1":
                power = self.times(power, numbers)
        return power


def _is_prime(number: int) -> bool:
    return bool(np.all(number % np.arange(2, math.isqrt(number) + 1)))
