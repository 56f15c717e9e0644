"""A sum in which each tensor passes through an encoder of its own."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.compression.encoders import Encoder, Identity, UniformQuantizer
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.language import leaves, types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_BY_MODE = {
    "SUM": operators.federated_sum,
    "MIN": operators.federated_min,
    "MAX": operators.federated_max,
}


class EncodedSumFactory(UnweightedAggregationFactory):
    """Sums values that each client encodes, to show what lossy compression does to a result.

    The state has the structure of the value, with each encoder's state in its tensor's place.
    There are no measurements.

    Args:
      encoder_fn: Takes the `tf.TensorSpec` of one tensor, and returns its encoder: a
        `GatherEncoder` of TensorFlow Model Optimization, or any object with the same methods.
    """

    def __init__(self, encoder_fn: Callable[[tf.TensorSpec], Encoder]) -> None:
        if not callable(encoder_fn):
            raise TypeError(
                "encoder_fn must be a function from a tf.TensorSpec to an encoder; got "
                f"{encoder_fn!r}. EncodedSumFactory.quantize_above_threshold() needs none."
            )
        self._encoder_fn = encoder_fn

    @classmethod
    def quantize_above_threshold(
        cls, quantization_bits: int = 8, threshold: int = 20000, **kwargs: Any
    ) -> "EncodedSumFactory":
        """Rounds large tensors to evenly spaced levels, from their lowest entry to their highest.

        Each client rounds up or down at random, so that the sum is right on average. A NaN or an
        infinity stays as it is, and has no say in the levels.

        Args:
          quantization_bits: From 1 to 16. There are `2**quantization_bits` levels.
          threshold: A tensor with no more entries than this is summed as it is.
          **kwargs: `min_max=[low, high]` fixes the levels, and clips to them. `stochastic=False`
            rounds to the nearest level.
        """
        checks.count(threshold, "threshold", 0)
        quantizer = UniformQuantizer(
            quantization_bits, kwargs.pop("min_max", None), kwargs.pop("stochastic", True)
        )
        # A hint to the scheduler of a phone, which changes no result.
        kwargs.pop("reduce_memory_use_by_forcing_random_op_after_clipping", None)
        if kwargs:
            raise TypeError(
                f"Quantization has the options min_max and stochastic; got {', '.join(kwargs)}."
            )

        def encoder_fn(spec: tf.TensorSpec) -> Encoder:
            if math.prod(spec.shape) <= threshold:
                return Identity()
            if not spec.dtype.is_floating:
                raise TypeError(
                    f"Only floats can be quantized, but a tensor of {spec.dtype.name} with the "
                    f"shape {spec.shape} is above the threshold of {threshold} entries. Cast it, "
                    "or raise the threshold."
                )
            return quantizer

        return cls(encoder_fn)

    def create(self, value_type: types.Type) -> AggregationProcess:
        checks.check_known_shapes(value_type, "EncodedSumFactory")
        tensors = checks.tensor_leaves(value_type, "EncodedSumFactory")
        specs = [tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in tensors]
        return _encoded_sum([_checked(self._encoder_fn(spec)) for spec in specs], specs, value_type)


def _checked(encoder: object) -> Encoder:
    if not isinstance(encoder, Encoder):
        missing = [name for name in vars(Encoder) if name[0] != "_" and not hasattr(encoder, name)]
        raise TypeError(
            f"encoder_fn must return an object like a GatherEncoder, but {encoder!r} has no "
            f"{', '.join(missing)}. tensor_encoding makes one with `as_gather_encoder`."
        )
    if unknown := set(_modes(encoder)) - set(_BY_MODE):
        raise NotImplementedError(
            f"An encoder's state can be updated by {', '.join(_BY_MODE)} over the clients, but "
            f"this one asks for {', '.join(sorted(unknown))}."
        )
    return encoder


def _modes(encoder: Encoder) -> list[str]:
    return [str(getattr(mode, "name", mode)) for mode in encoder.state_update_aggregation_modes]


def _encoded_sum(
    encoders: Sequence[Encoder], specs: Sequence[tf.TensorSpec], value_type: types.Type
) -> AggregationProcess:
    """Between the steps, each kind of value is a tuple with an entry for each encoder."""

    @tensorflow_computation
    def first_state() -> Any:
        return leaves.pack_value([encoder.initial_state() for encoder in encoders], value_type)

    def by_encoder(*values: Any) -> Any:
        return zip(encoders, *values, strict=True)

    @tensorflow_computation(first_state.type_signature.result)
    def get_params(state: Any) -> Any:
        params = [
            e.get_params(own) for e, own in by_encoder(leaves.flatten_value(state, value_type))
        ]
        return tuple((p[0], p[1]) for p in params), tuple(p[2] for p in params)

    client_params_type, server_params_type = get_params.type_signature.result

    @tensorflow_computation(value_type, client_params_type)
    def encode(value: Any, params: Any) -> Any:
        terms, updates = [], []
        for encoder, tensor, own in by_encoder(leaves.flatten_value(value, value_type), params):
            encoded, update = encoder.encode(tensor, own[0])
            terms.append(encoder.decode_before_sum(encoded, own[1]))
            updates.append(tuple(update))
        return tuple(terms), tuple(updates)

    terms_type, updates_type = encode.type_signature.result

    @tensorflow_computation(terms_type, server_params_type, np.int32)
    def decode(totals: Any, params: Any, clients: tf.Tensor) -> Any:
        flat = [
            tf.ensure_shape(encoder.decode_after_sum(total, own, clients), spec.shape)
            for encoder, total, own, spec in by_encoder(totals, params, specs)
        ]
        return leaves.pack_value(flat, value_type)

    @tensorflow_computation(first_state.type_signature.result, updates_type, np.int32)
    def next_state(state: Any, updates: Any, clients: tf.Tensor) -> Any:
        parts = []
        for encoder, old, update in by_encoder(leaves.flatten_value(state, value_type), updates):
            new = encoder.update_state(old, update)
            # The minimum of no clients is infinite, and would spoil the state for good.
            parts.append(tf.nest.map_structure(lambda x, y: tf.where(clients > 0, x, y), new, old))
        return leaves.pack_value(parts, value_type)

    def step(state: Any, value: Any) -> tuple[Any, Any, Any]:
        for_clients, for_server = operators.federated_map(get_params, state)
        sent = operators.federated_broadcast(for_clients)
        terms, updates = operators.federated_map(encode, (value, sent))
        clients = operators.federated_sum(operators.federated_value(1, CLIENTS))
        combined = tuple(
            tuple(_BY_MODE[mode](own[n]) for n, mode in enumerate(_modes(encoder)))
            or operators.federated_value((), SERVER)
            for encoder, own in by_encoder(updates)
        ) or operators.federated_value((), SERVER)
        totals = operators.federated_sum(terms)
        return (
            operators.federated_map(next_state, (state, combined, clients)),
            operators.federated_map(decode, (totals, for_server, clients)),
            (),
        )

    return build_process(lambda: operators.federated_eval(first_state, SERVER), step, value_type)
