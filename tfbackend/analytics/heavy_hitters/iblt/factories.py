"""Aggregators that sum values by string, through IBLTs."""

from collections import OrderedDict
from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from tfbackend.aggregators.factory import (
    UnweightedAggregationFactory,
    build_process,
    check_unweighted,
)
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.analytics import data_processing
from tfbackend.analytics.heavy_hitters.iblt import decoders
from tfbackend.analytics.heavy_hitters.iblt.chunkers import CharacterEncoding
from tfbackend.analytics.heavy_hitters.iblt.contributions import BATCHES_OF_STRINGS, Contribution
from tfbackend.analytics.heavy_hitters.iblt.encoders import IbltTensorEncoder
from tfbackend.analytics.heavy_hitters.iblt.layout import SUREST_HASHING, Layout
from tfbackend.graphs import flat_tracing
from tfbackend.language import types
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

_PAIRS = types.SequenceType(OrderedDict(key=np.str_, value=types.TensorType(np.int64, [None])))


@attrs.frozen(eq=False)
class ServerOutput:
    """The strings, in any order; a row of sums for each; and how many pairs could not be read."""

    output_strings: Any
    string_values: Any
    num_not_decoded: Any


class IbltFactory(UnweightedAggregationFactory):
    """Sums vectors by key, over sequences of `<key=string,value=int64[n]>`, into a `ServerOutput`.

    Args:
      capacity: How many distinct keys the clients of a round may give.
      string_max_bytes: A longer key is an error.
      encoding: What the keys hold.
      repetitions: The number of tables in the sketch, at least 3.
      seed: Chooses the hash functions.
      sketch_agg_factory: Sums the sketches of keys, whose entries reach 2**31, and must be exact.
      value_tensor_agg_factory: Sums the sketches of values. Both are plain sums by default.
    """

    def __init__(
        self,
        *,
        capacity: int,
        string_max_bytes: int,
        encoding: CharacterEncoding = CharacterEncoding.UTF8,
        repetitions: int,
        seed: int = 0,
        sketch_agg_factory: UnweightedAggregationFactory | None = None,
        value_tensor_agg_factory: UnweightedAggregationFactory | None = None,
    ) -> None:
        self._settings: dict[str, Any] = {
            "capacity": capacity,
            "string_max_bytes": string_max_bytes,
            "encoding": encoding,
            "repetitions": repetitions,
            "seed": seed,
            **SUREST_HASHING,
        }
        self._max_bytes = Layout(**self._settings).string_max_bytes
        self._sketch_sum = sum_by_default(sketch_agg_factory, "sketch_agg_factory")
        self._value_sum = sum_by_default(value_tensor_agg_factory, "value_tensor_agg_factory")

    def create(self, value_type: Any) -> AggregationProcess:
        if not _PAIRS.is_assignable_from(value_type) or None in value_type.element["value"].shape:
            raise ValueError(
                "IbltFactory takes a sequence of <key=string,value=int64[n]> with a known n; "
                f"got {value_type}."
            )
        settings = self._settings | {"value_shape": value_type.element["value"].shape}

        @tensorflow_computation(value_type)
        def encode(pairs: tf.data.Dataset) -> tuple[tf.Tensor, tf.Tensor]:
            rows = data_processing.to_stacked_tensor(pairs)
            keys, values = (
                rows[n] if isinstance(rows, dict) else getattr(rows, n) for n in ("key", "value")
            )
            flat_tracing.require(
                tf.reduce_all(tf.strings.length(keys) <= self._max_bytes),
                f"A key is longer than string_max_bytes={self._max_bytes}. Raise that, or cut the "
                "keys, as a ClippingIbltFactory with the same string_max_bytes does.",
            )
            return IbltTensorEncoder(**settings).compute_iblt(keys, values)

        @tensorflow_computation
        def decode(sketch: tf.Tensor, values: tf.Tensor) -> ServerOutput:
            strings, _, sums, left = decoders.decode_iblt_tensor_tf(sketch, values, **settings)
            return ServerOutput(strings, sums, left)

        sketch_type, values_type = encode.type_signature.result
        sums = self._sketch_sum.create(sketch_type), self._value_sum.create(values_type)

        def step(state: Any, dataset: Any) -> tuple[Any, Any, Any]:
            tables = operators.federated_map(encode, dataset)
            sketch, values = (each.next(state[n], tables[n]) for n, each in enumerate(sums))
            result = operators.federated_map(decode, (sketch.result, values.result))
            measurements = OrderedDict(
                num_not_decoded=result.num_not_decoded,
                sketch=sketch.measurements,
                value_tensor=values.measurements,
            )
            return (sketch.state, values.state), result, measurements

        return build_process(
            lambda: tuple(each.initialize() for each in sums),
            step,
            value_type,
            value_name="dataset",
        )


class ClippingIbltFactory(UnweightedAggregationFactory):
    """Counts each client's batches of strings, within limits, and gives that to an `IbltFactory`.

    A string's value is `[count]`, or `[count, 1]` with `unique_counts`, which also sums to the
    number of clients that gave it. The other arguments are those of `build_iblt_computation`.
    """

    def __init__(
        self,
        inner_iblt_agg: IbltFactory,
        max_words_per_user: int | None = None,
        multi_contribution: bool = True,
        batch_size: int = 1,
        string_max_bytes: int = 10,
        unique_counts: bool = False,
    ) -> None:
        self.inner_iblt_agg = check_unweighted(inner_iblt_agg, "inner_iblt_agg")
        self.max_words_per_user, self.multi_contribution = max_words_per_user, multi_contribution
        self.batch_size, self.string_max_bytes = batch_size, string_max_bytes
        self.unique_counts = unique_counts
        self._contribution()

    def _contribution(self) -> Contribution:
        inner = self.inner_iblt_agg
        return Contribution(
            self.max_words_per_user,
            self.multi_contribution,
            self.batch_size,
            self.string_max_bytes,
            isinstance(inner, IbltFactory)
            and inner._settings["encoding"] is CharacterEncoding.UTF8,
        )

    def create(self, value_type: types.Type) -> AggregationProcess:
        if not BATCHES_OF_STRINGS.is_assignable_from(value_type):
            raise ValueError(
                f"ClippingIbltFactory takes batches of strings, {BATCHES_OF_STRINGS}; "
                f"got {value_type}."
            )

        @tensorflow_computation(value_type)
        def pairs(batches: tf.data.Dataset) -> tf.data.Dataset:
            strings, counts = self._contribution().of(batches)
            columns = [counts, tf.ones_like(counts)] if self.unique_counts else [counts]
            rows = OrderedDict(key=strings, value=tf.stack(columns, axis=1))
            return tf.data.Dataset.from_tensor_slices(rows)

        inner = self.inner_iblt_agg.create(pairs.type_signature.result)

        def step(state: Any, client_data: Any) -> tuple[Any, Any, Any]:
            output = inner.next(state, operators.federated_map(pairs, client_data))
            return output.state, output.result, output.measurements

        return build_process(inner.initialize, step, value_type, value_name="client_data")
