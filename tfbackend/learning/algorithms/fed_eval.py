"""Federated evaluation."""

import collections
from typing import Any

from tfbackend.aggregators.mean import MeanFactory
from tfbackend.language import types
from tfbackend.learning import signatures
from tfbackend.learning.data_path import DataPath
from tfbackend.learning.metrics.aggregators import SumThenFinalizeFactory
from tfbackend.learning.models.client_loop import ClientLoop
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.models.core import ModelCore
from tfbackend.learning.options import LoopImplementation
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates import composer, parts
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def build_fed_eval(
    model_fn: Any,
    model_distributor: parts.DistributionProcess | None = None,
    metrics_aggregation_process: AggregationProcess | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """Computes a model's metrics on the clients' data, in inference mode.

    Put the weights to evaluate into the state with `set_model_weights`. The figures are under
    `metrics["client_work"]["eval"]`, as `current_round_metrics` and `total_rounds_metrics`.

    Args:
        model_fn: As for `build_weighted_fed_avg`.
        model_distributor: Takes the weights to the clients. By default a broadcast.
        metrics_aggregation_process: Turns the clients' unfinalized metrics into the pair (this
            round's, all rounds'). By default it is made by `SumThenFinalizeFactory`.
        loop_implementation: Has no effect.
    """
    return evaluation_of(core_of(model_fn), model_distributor, metrics_aggregation_process)


def evaluation_of(
    model: ModelCore,
    model_distributor: parts.DistributionProcess | None,
    metrics_aggregation_process: AggregationProcess | None,
) -> LearningProcess:
    """`build_fed_eval` for a model in its functional form."""
    loop = ClientLoop(model, training=False)
    model = loop.model

    @tensorflow_computation(model.weights_type, loop.data_type)
    def evaluate(weights: Any, dataset: Any) -> Any:
        outcome = loop.run(weights, dataset)
        return parts.ClientResult((), outcome.num_examples), outcome.metrics

    result_type, metrics_type = evaluate.type_signature.result
    totals = metrics_aggregation_process
    if totals is None:
        model.check_summable()
        totals = SumThenFinalizeFactory(model.metric_finalizers).create(metrics_type)
    _check_totals(totals)

    def step(state: Any, weights: Any, data: Any) -> tuple[Any, Any, Any]:
        result, metrics = operators.federated_map(evaluate, (weights, data))
        output = totals.next(state, metrics)
        current, total = output.result
        figures = collections.OrderedDict(current_round_metrics=current, total_rounds_metrics=total)
        return output.state, result, operators.federated_zip(collections.OrderedDict(eval=figures))

    process = composer.compose_for_model(
        model,
        model_distributor,
        parts.build_client_work(
            lambda: totals.initialize(), step, model.weights_type, loop.data_type
        ),
        MeanFactory().create(*result_type),
        parts.build_finalizer(
            parts.nothing_at_server,
            lambda state, weights, _: (state, weights, parts.nothing_at_server()),
            model.weights_type,
            result_type[0],
        ),
    )
    if model_distributor is not None or metrics_aggregation_process is not None:
        reason = "it is an evaluation with a distributor or a metrics aggregation of its own"
        process.data_path = DataPath(model, no_evaluation=reason)
    return process


def _check_totals(process: Any) -> None:
    if isinstance(process, AggregationProcess) and not process.is_weighted:
        result = signatures.result_of(process)
        if isinstance(result, types.StructType) and len(result) == 2:
            return
    raise TypeError(
        "`metrics_aggregation_process` must be an unweighted AggregationProcess whose result is "
        "a pair: this round's metrics and all rounds'. `SumThenFinalizeFactory(...).create(...)` "
        "and `FinalizeThenSampleFactory(...).create(...)` give one."
    )
