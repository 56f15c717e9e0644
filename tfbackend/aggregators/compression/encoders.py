"""What `EncodedSumFactory` needs of an encoder, and the encoders that come with it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import tensorflow as tf

from tfbackend.aggregators import checks, tensors

_MAX_BITS = 16


@runtime_checkable
class Encoder(Protocol):
    """The interface of `GatherEncoder`, in TensorFlow Model Optimization's `tensor_encoding`."""

    @property
    def state_update_aggregation_modes(self) -> Sequence[Any]:
        """For each tensor that updates the state, an enum member named SUM, MIN or MAX."""

    def initial_state(self) -> Any:
        """The server's first state."""

    def get_params(self, state: Any, /) -> tuple[Any, Any, Any]:
        """The parameters of `encode`, of `decode_before_sum` and of `decode_after_sum`."""

    def encode(self, value: tf.Tensor, params: Any, /) -> tuple[Any, Sequence[tf.Tensor]]:
        """A client's encoded value, and its tensors that update the state."""

    def decode_before_sum(self, encoded: Any, params: Any, /) -> Any:
        """Decodes one client's value until it can be summed."""

    def decode_after_sum(self, total: Any, params: Any, clients: tf.Tensor, /) -> tf.Tensor:
        """Decodes the total."""

    def update_state(self, state: Any, updates: Sequence[tf.Tensor], /) -> Any:
        """The next state."""


class Identity:
    """Leaves a tensor as it is."""

    state_update_aggregation_modes: Sequence[Any] = ()

    def initial_state(self) -> Any:
        return ()

    def get_params(self, state: Any) -> tuple[Any, Any, Any]:
        return (), (), ()

    def encode(self, value: tf.Tensor, params: Any) -> tuple[Any, Sequence[tf.Tensor]]:
        return value, ()

    def decode_before_sum(self, encoded: Any, params: Any) -> Any:
        return encoded

    def decode_after_sum(self, total: Any, params: Any, clients: tf.Tensor) -> tf.Tensor:
        return total

    def update_state(self, state: Any, updates: Sequence[tf.Tensor]) -> Any:
        return state


@dataclasses.dataclass(frozen=True)
class UniformQuantizer(Identity):
    """Rounds to one of `2**bits` evenly spaced levels (Suresh et al., 2017).

    The levels' numbers are not packed into bytes, since the same graph would unpack them at once.
    """

    bits: int
    min_max: Sequence[float] | None
    stochastic: bool

    def __post_init__(self) -> None:
        if checks.count(self.bits, "quantization_bits") > _MAX_BITS:
            raise ValueError(f"quantization_bits must be from 1 to {_MAX_BITS}; got {self.bits}.")
        if not isinstance(self.stochastic, bool):
            raise TypeError(f"stochastic must be True or False; got {self.stochastic!r}.")
        if self.min_max is not None:
            ends = [checks.number(end, "An end of min_max") for end in self.min_max]
            if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
                raise ValueError(
                    f"min_max must be two finite numbers, the lower first; got {self.min_max}."
                )

    def encode(self, value: tf.Tensor, params: Any) -> tuple[Any, Sequence[tf.Tensor]]:
        wide = tensors.widened(value)
        is_finite, steps = tf.math.is_finite(wide), 2**self.bits - 1
        if self.min_max is None:
            infinity = tf.constant(math.inf, wide.dtype)
            low = tf.reduce_min(tf.where(is_finite, wide, infinity))
            high = tf.reduce_max(tf.where(is_finite, wide, -infinity))
        else:
            low, high = (tf.constant(float(end), wide.dtype) for end in self.min_max)
            wide = tf.minimum(tf.maximum(wide, low), high)
        # In halves, since the distance between two floats may overflow.
        position = tf.math.divide_no_nan(wide * 0.5 - low * 0.5, high * 0.5 - low * 0.5) * steps
        if self.stochastic:
            level = tf.floor(position)
            draw = tf.random.uniform(tf.shape(wide), dtype=wide.dtype)
            level += tf.cast(draw < position - level, wide.dtype)
        else:
            level = tf.math.rint(position)
        share = level / steps
        rounded = tf.cast(low * (1 - share) + high * share, value.dtype)
        return tf.where(is_finite, rounded, value), ()
