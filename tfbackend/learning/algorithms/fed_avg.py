"""Federated averaging (McMahan et al., 2017), with a server optimizer (Reddi et al., 2021)."""

from collections.abc import Callable
from typing import Any

from tfbackend.aggregators.factory import UnweightedAggregationFactory, WeightedAggregationFactory
from tfbackend.language.computation import Computation
from tfbackend.learning.algorithms import server
from tfbackend.learning.metrics.aggregators import sum_then_finalize
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.options import ClientWeighting, LoopImplementation
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates.model_delta import delta_work
from tfbackend.learning.templates.parts import DistributionProcess
from tfbackend.learning.templates.training import Training


def build_weighted_fed_avg(
    model_fn: Any,
    client_optimizer_fn: Optimizer,
    server_optimizer_fn: Optimizer | None = None,
    *,
    client_weighting: ClientWeighting = ClientWeighting.NUM_EXAMPLES,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: WeightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """Each client takes a step for each of its batches; the server steps along their mean change.

    A client whose change is not finite is left out of the mean and of the metrics, and counted
    in `metrics["client_work"]["rejected_clients"]`. A round with no examples changes nothing,
    and sets `metrics["finalizer"]["update_non_finite"]`.

    Args:
        model_fn: A `FunctionalModel`, or a function of no arguments that returns a
            `VariableModel`. It is called once.
        client_optimizer_fn: The clients' optimizer, whose state starts afresh each round.
        server_optimizer_fn: The server's optimizer. By default SGD at rate 1: a plain average.
        client_weighting: Whether clients count by their examples or equally.
        model_distributor: Takes the weights to the clients. By default a broadcast.
        model_aggregator: Combines the changes. By default `MeanFactory()`.
        metrics_aggregator: Takes the metrics' finalizers and, if it likes, the type of their
            totals. Returns the computation that aggregates them. By default `sum_then_finalize`.
        loop_implementation: Has no effect.
    """
    check_optimizer(client_optimizer_fn, "client_optimizer_fn")
    training = Training(core_of(model_fn), client_weighting, metrics_aggregator)
    client_work = delta_work(training, client_optimizer_fn, model_fn)
    return server.with_server(
        training, client_work, server_optimizer_fn, model_distributor, model_aggregator
    )


def build_unweighted_fed_avg(
    model_fn: Any,
    client_optimizer_fn: Optimizer,
    server_optimizer_fn: Optimizer | None = None,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: UnweightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = sum_then_finalize,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """`build_weighted_fed_avg` with all clients counting equally, as privacy needs.

    A `model_aggregator` of your own sees a rejected client as an update of zeros.
    """
    return build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn,
        server_optimizer_fn,
        client_weighting=ClientWeighting.UNIFORM,
        model_distributor=model_distributor,
        model_aggregator=server.unweighted(model_aggregator),
        metrics_aggregator=metrics_aggregator,
    )
