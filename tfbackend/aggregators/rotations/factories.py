"""Factories that rotate each tensor at the clients, and rotate the aggregate back."""

import math
import numbers
from collections import OrderedDict
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.aggregators.rotations import transforms
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.graphs import specs
from tfbackend.language import leaves, types
from tfbackend.language.placements import SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_SEED = types.TensorType(np.int64, [2])  # A key, and how many rotations it has given.
_FIRST_KEY = 0x5EED


class _RotationFactory(UnweightedAggregationFactory):
    _transform: ClassVar[transforms.Transform]

    def __init__(
        self, inner_agg_factory: UnweightedAggregationFactory | None = None, num_repeats: int = 1
    ) -> None:
        self._inner_factory = sum_by_default(inner_agg_factory, "inner_agg_factory")
        if not isinstance(num_repeats, numbers.Integral) or num_repeats < 1:
            raise ValueError(f"num_repeats must be an integer of at least 1; got {num_repeats!r}.")
        self._repeats: int = int(num_repeats)

    def create(self, value_type: types.Type) -> AggregationProcess:
        leaf_types = _checked_leaves(value_type, type(self).__name__)

        @tensorflow_computation(value_type, _SEED)
        def rotate(value: Any, seed: tf.Tensor) -> Any:
            tensors = enumerate(leaves.flatten_value(value, value_type))
            vectors = [self._rotated(tensor, self._seeds(seed, n)) for n, tensor in tensors]
            return leaves.pack_value(vectors, value_type)

        rotated_type = rotate.type_signature.result
        inner = self._inner_factory.create(rotated_type)

        @tensorflow_computation(rotated_type, _SEED)
        def restore(total: Any, seed: tf.Tensor) -> Any:
            vectors = enumerate(leaves.flatten_value(total, rotated_type))
            tensors = [self._restored(x, self._seeds(seed, n), leaf_types[n]) for n, x in vectors]
            return leaves.pack_value(tensors, value_type)

        @tensorflow_computation
        def first_seed() -> tf.Tensor:
            # A rotation is no secret, and a seeded run must repeat it.
            return tf.constant([_FIRST_KEY, 0], tf.int64)

        @tensorflow_computation(_SEED)
        def next_seed(seed: tf.Tensor) -> tf.Tensor:
            return self._seeds(seed, len(leaf_types))[0]

        def start() -> Any:
            return inner.initialize(), operators.federated_eval(first_seed, SERVER)

        def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
            inner_state, seed = state
            rotated = operators.federated_map(rotate, (value, operators.federated_broadcast(seed)))
            output = inner.next(inner_state, rotated)
            return (
                (output.state, operators.federated_map(next_seed, seed)),
                operators.federated_map(restore, (output.result, seed)),
                OrderedDict({self._transform.name: output.measurements}),
            )

        return build_process(start, step, value_type)

    def _seeds(self, seed: tf.Tensor, position: int) -> list[tf.Tensor]:
        """One for each repeat, for the tensor at that position."""
        first = position * self._repeats
        return [seed + tf.constant([0, first + n], tf.int64) for n in range(self._repeats)]

    def _rotated(self, tensor: tf.Tensor, seeds: list[tf.Tensor]) -> tf.Tensor:
        size = tensor.shape.num_elements()
        vector = tf.cast(tensor, tf.float64 if tensor.dtype.size == 8 else tf.float32)
        vector = tf.pad(tf.reshape(vector, [size]), [[0, self._transform.padded(size) - size]])
        for seed in seeds if size else ():
            vector = self._transform.forward(vector, seed)
        return vector

    def _restored(self, vector: tf.Tensor, seeds: list[tf.Tensor], leaf: Any) -> tf.Tensor:
        size = math.prod(leaf.shape)
        for seed in reversed(seeds) if size else ():
            vector = self._transform.backward(vector, seed)
        tensor = tf.reshape(vector[:size], leaf.shape)
        if checks.is_integer(leaf.dtype):
            return tf.saturate_cast(tf.round(tensor), specs.tf_dtype(leaf))
        return tf.cast(tensor, specs.tf_dtype(leaf))


class HadamardTransformFactory(_RotationFactory):
    """Aggregates each tensor after random sign flips and a Walsh-Hadamard transform.

    The inner factory gets vectors padded to a power of two, with their norms unchanged: float64
    for 64-bit values, and otherwise float32. Each round has another rotation. The measurements are
    the inner ones, under `hd`.

    Args:
      inner_agg_factory: Aggregates the rotated values. By default `SumFactory()`.
      num_repeats: How many rotations follow each other.
    """

    _transform = transforms.HADAMARD


class DiscreteFourierTransformFactory(_RotationFactory):
    """As `HadamardTransformFactory`, with random phases and a Fourier transform.

    A vector is padded only to an even size. The measurements are the inner ones, under `dft`.
    """

    _transform = transforms.FOURIER


def _checked_leaves(value_type: types.Type, user: str) -> list[types.TensorType]:
    found = checks.tensor_leaves(value_type, user)
    kinds = (checks.is_float, checks.is_integer)
    if not any(all(is_kind(leaf.dtype) for leaf in found) for is_kind in kinds):
        raise TypeError(f"{user} takes only floats, or only integers; got {value_type}.")
    checks.check_known_shapes(value_type, user)
    return found
