"""From each client's totals to the figures that a round reports."""

import collections
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import UnweightedAggregationFactory, build_process
from tfbackend.aggregators.sampling import UnweightedReservoirSamplingFactory, federated_sample
from tfbackend.aggregators.sum import sum_by_default
from tfbackend.compiler import totals as running_totals
from tfbackend.graphs import specs
from tfbackend.language import leaves, structure, types
from tfbackend.language.computation import Computation
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.learning import callbacks, signatures
from tfbackend.learning.metrics import secure
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation

MetricFinalizersType = collections.OrderedDict[str, Callable[[Any], Any]]
FunctionalMetricFinalizersType = Callable[[collections.OrderedDict[str, Any]], Any]
Finalizers = MetricFinalizersType | FunctionalMetricFinalizersType
MetricsAggregatorType = Callable[[Finalizers, types.Type | None], Computation]


def sum_then_finalize(
    metric_finalizers: Finalizers, local_unfinalized_metrics_type: types.Type | None = None
) -> Computation:
    """Returns the computation that sums the clients' totals and finalizes them once.

    So 1 of 1 and 0 of 9 correct give an accuracy of 0.1, as one pass over all the data would.

    Args:
        metric_finalizers: A function of all the totals, or a mapping with one for each metric.
        local_unfinalized_metrics_type: The type of one client's totals. If it is None, the
            computation takes any.
    """
    _check_finalizers(metric_finalizers)
    return _over_clients(
        lambda totals: _finalize(metric_finalizers, operators.federated_sum(totals)),
        local_unfinalized_metrics_type,
    )


def secure_sum_then_finalize(
    metric_finalizers: Finalizers,
    local_unfinalized_metrics_type: types.Type | None = None,
    metric_value_ranges: Any = None,
) -> Computation:
    """`sum_then_finalize` with secure sums.

    `metric_value_ranges` is as for `SecureSumFactory`. The clients that it clips are counted under
    `secure_sum_measurements`, beside the metrics.
    """
    _check_finalizers(metric_finalizers)

    def aggregate(totals: Any) -> Any:
        process = secure.build_secure_sum(
            totals.type_signature.member, metric_value_ranges, adapts=False
        )
        output = process.next(process.initialize(), totals)
        figures = _finalize(metric_finalizers, output.result)
        names = structure.name_list(figures.type_signature.member)
        return operators.federated_zip(
            collections.OrderedDict(
                secure_sum_measurements=output.measurements,
                **{name: figures[name] for name in names},
            )
        )

    return _over_clients(aggregate, local_unfinalized_metrics_type)


def finalize_then_sample(
    metric_finalizers: Finalizers,
    local_unfinalized_metrics_type: types.Type | None = None,
    sample_size: int = 100,
) -> Computation:
    """Returns the computation that gives the own figures of up to `sample_size` random clients."""
    _check_finalizers(metric_finalizers)
    checks.count(sample_size, "sample_size")
    return _over_clients(
        lambda totals: federated_sample(_finalize(metric_finalizers, totals), sample_size),
        local_unfinalized_metrics_type,
    )


class SumThenFinalizeFactory(UnweightedAggregationFactory):
    """`sum_then_finalize` over many rounds: the result is (this round's, all rounds') figures.

    Args:
        metric_finalizers: As for `sum_then_finalize`.
        initial_unfinalized_metrics: The totals before the first round. By default zeros.
        inner_summation_factory: Sums one round's totals. By default `SumFactory()`.
    """

    def __init__(
        self,
        metric_finalizers: Finalizers,
        initial_unfinalized_metrics: Any = None,
        inner_summation_factory: UnweightedAggregationFactory | None = None,
    ) -> None:
        _check_finalizers(metric_finalizers)
        self._finalizers = metric_finalizers
        self._initial = initial_unfinalized_metrics
        self._summation = sum_by_default(inner_summation_factory, "inner_summation_factory")

    def create(self, local_unfinalized_metrics_type: types.Type) -> AggregationProcess:
        totals_type = local_unfinalized_metrics_type
        summation = self._summation.create(totals_type)

        @tensorflow_computation
        def first_totals() -> Any:
            wanted = list(map(specs.leaf_spec, leaves.leaf_types(totals_type)))
            if self._initial is None:
                values = [tf.zeros(spec.shape, spec.dtype) for spec in wanted]
            else:
                given = zip(leaves.flatten_value(self._initial, totals_type), wanted, strict=True)
                values = [tf.convert_to_tensor(value, spec.dtype) for value, spec in given]
            return leaves.pack_value(values, totals_type)

        @tensorflow_computation(totals_type, totals_type)
        def add_round(earlier: Any, current: Any) -> Any:
            total = tf.nest.map_structure(_add_without_wrapping, earlier, current)
            return total, tuple(finalized(self._finalizers, each) for each in (current, total))

        def start() -> Any:
            return summation.initialize(), operators.federated_eval(first_totals, SERVER)

        def step(state: Any, totals: Any) -> tuple[Any, Any, Any]:
            output = summation.next(state[0], totals)
            total, figures = operators.federated_map(add_round, (state[1], output.result))
            return (output.state, total), figures, output.measurements

        return build_process(start, step, totals_type, value_name="unfinalized_metrics")


class FinalizeThenSampleFactory(UnweightedAggregationFactory):
    """`finalize_then_sample` over many rounds: the result is (this round's, all rounds') samples.

    The measurements count, for each figure, the clients in which it is not finite.
    """

    def __init__(self, sample_size: int = 100) -> None:
        self._size = checks.count(sample_size, "sample_size")

    def create(  # type: ignore[override]
        self, metric_finalizers: Finalizers, local_unfinalized_metrics_type: types.Type
    ) -> AggregationProcess:
        _check_finalizers(metric_finalizers)
        finalize = build_finalizer(metric_finalizers, local_unfinalized_metrics_type)
        sampler = UnweightedReservoirSamplingFactory(self._size, True).create(
            finalize.type_signature.result
        )
        reservoir_type = signatures.result_of(sampler)

        @tensorflow_computation
        def empty() -> Any:
            def rows(spec: tf.TensorSpec) -> tf.Tensor:
                zeros = tf.zeros([size or 0 for size in spec.shape], spec.dtype)
                return tf.compat.v1.placeholder_with_default(zeros, spec.shape)

            return tf.nest.map_structure(rows, specs.type_to_tf_tensor_specs(reservoir_type))

        @tensorflow_computation(reservoir_type, reservoir_type)
        def merge(earlier: Any, current: Any) -> Any:
            priorities = tf.concat([earlier["random_values"], current["random_values"]], axis=0)
            best = tf.math.top_k(priorities, tf.minimum(self._size, tf.size(priorities)))
            samples = tf.nest.map_structure(
                lambda *rows: tf.gather(tf.concat(rows, axis=0), best.indices),
                earlier["samples"],
                current["samples"],
            )
            return collections.OrderedDict(current, random_values=best.values, samples=samples)

        def step(state: Any, totals: Any) -> tuple[Any, Any, Any]:
            output = sampler.next(sampler.initialize(), operators.federated_map(finalize, totals))
            state = operators.federated_map(merge, (state, output.result))
            return state, (output.result.samples, state.samples), output.measurements

        return build_process(
            lambda: operators.federated_eval(empty, SERVER),
            step,
            local_unfinalized_metrics_type,
            value_name="client_unfinalized_metrics",
        )


def _over_clients(aggregate: Callable[[Any], Any], totals_type: types.Type | None) -> Computation:
    placed = () if totals_type is None else (types.FederatedType(totals_type, CLIENTS),)
    return federated_computation(
        lambda unfinalized_metrics: aggregate(unfinalized_metrics), *placed
    )


def _finalize(finalizers: Finalizers, totals: Any) -> Any:
    finalize = build_finalizer(finalizers, totals.type_signature.member)
    return operators.federated_map(finalize, totals)


def build_finalizer(finalizers: Finalizers, totals_type: types.Type) -> Computation:
    """The computation from unplaced totals to metrics."""
    return tensorflow_computation(lambda totals: finalized(finalizers, totals), totals_type)


def finalized(finalizers: Finalizers, totals: Any) -> Any:
    """The metrics that those totals stand for, as TensorFlow code."""
    if not isinstance(finalizers, Mapping):
        return callbacks.call(finalizers, totals)
    names = list(totals) if isinstance(totals, Mapping) else []
    if set(names) != set(finalizers):
        raise ValueError(
            f"There are finalizers for {list(finalizers)}, but the model reports {names}."
        )
    return collections.OrderedDict(
        (name, callbacks.call(fn, totals[name])) for name, fn in finalizers.items()
    )


def _check_finalizers(finalizers: Any) -> None:
    functions = finalizers.values() if isinstance(finalizers, Mapping) else [finalizers]
    if not all(map(callable, functions)):
        raise TypeError(
            "`metric_finalizers` must be a function, or a mapping from each metric's name to a "
            f"function; got {finalizers!r}."
        )


def _add_without_wrapping(earlier: tf.Tensor, current: tf.Tensor) -> tf.Tensor:
    if not earlier.dtype.is_integer:
        return earlier + current
    leaf = [types.TensorType(earlier.dtype.as_numpy_dtype, None)]
    parts = map(tf.add, *(running_totals.terms([each], leaf) for each in (earlier, current)))
    return running_totals.results(list(parts), leaf, "sum of metrics over rounds")[0]
