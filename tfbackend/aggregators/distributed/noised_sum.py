"""A secure sum between a marked clip and marked noise, so that a run can account for it.

Where the papers have each client add a share of the noise, the server here draws the total. That
keeps it whole when clients are missing, and keys it from the round's secret and not from `--seed`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.language import intrinsics, types
from tfbackend.privacy import marks
from tfbackend.privacy.claim import Noise
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


class NoisedSum:
    """A mechanism over one int64 tensor from each client, to be used in federated computations.

    Args:
        claim: What the two functions guarantee together, whatever the value and the bound.
        value_type: What a client holds.
        clip: From a value and a float32 bound to the integers, and anything that the client keeps.
        draw: From the bound to the int64 or float64 noise on their sum.
        report: From the noised sum and the bound to the result.
        max_input: For a secure sum of integers from 0 to this.
        modulus: For a secure modular sum. The noised sum is then from `-(modulus // 2)` up.
            With neither, the sum is a plain one.
    """

    def __init__(
        self,
        claim: Noise,
        value_type: types.Type,
        clip: Callable[[Any, tf.Tensor], tuple[tf.Tensor, tf.Tensor]],
        draw: Callable[[tf.Tensor], tf.Tensor],
        report: Callable[[tf.Tensor, tf.Tensor], Any],
        *,
        max_input: int | None = None,
        modulus: int | None = None,
    ) -> None:
        self._sum: Callable[[Any], Any] = operators.federated_sum
        summed_by = intrinsics.FEDERATED_SUM
        if modulus is not None:
            self._sum = lambda x: operators.federated_secure_modular_sum(x, np.int64(modulus))
            summed_by = intrinsics.FEDERATED_SECURE_MODULAR_SUM
        elif max_input is not None:
            self._sum = lambda x: operators.federated_secure_sum(x, np.int64(max_input))
            summed_by = intrinsics.FEDERATED_SECURE_SUM
        clipping = tensorflow_computation(lambda x, bound: clip(x, bound), value_type, np.float32)

        @tensorflow_computation(clipping.type_signature.result[0], np.float32)
        def release(total: tf.Tensor, bound: tf.Tensor) -> Any:
            noise = draw(bound)
            noised = tf.cast(total, noise.dtype) + noise
            if modulus is not None:
                # Otherwise a client that makes the total wrap would move it by the whole modulus.
                noised = (noised + modulus // 2) % modulus - modulus // 2
            return report(noised, bound)

        self._clip = marks.marked(clipping, marks.ClipMark())
        self._release = marks.marked(release, marks.NoiseMark(claim, 1, False, summed_by.uri))

    def __call__(self, value: Any, bound: Any) -> tuple[Any, Any]:
        """The result at the server, and what each client kept. `bound` is at the server."""
        integers, kept = operators.federated_map(
            self._clip, (value, operators.federated_broadcast(bound))
        )
        return operators.federated_map(self._release, (self._sum(integers), bound)), kept
