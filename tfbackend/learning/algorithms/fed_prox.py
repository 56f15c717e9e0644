"""FedProx (Li et al., 2020): FedAvg with a term for the distance from the server's model."""

from collections.abc import Callable
from typing import Any

from tfbackend.aggregators import checks
from tfbackend.aggregators.factory import UnweightedAggregationFactory, WeightedAggregationFactory
from tfbackend.language.computation import Computation
from tfbackend.learning.algorithms import server
from tfbackend.learning.metrics.aggregators import sum_then_finalize
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.options import ClientWeighting, LoopImplementation
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates.model_delta import descend
from tfbackend.learning.templates.parts import DistributionProcess
from tfbackend.learning.templates.training import Training


def build_weighted_fed_prox(
    model_fn: Any,
    proximal_strength: float,
    client_optimizer_fn: Optimizer,
    server_optimizer_fn: Optimizer | None = None,
    client_weighting: ClientWeighting = ClientWeighting.NUM_EXAMPLES,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: WeightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """FedAvg with `proximal_strength / 2 * |weights - server's weights|^2` added to the loss.

    The reported loss leaves the term out. The other arguments are `build_weighted_fed_avg`'s.
    """
    strength = checks.not_negative(proximal_strength, "proximal_strength")
    check_optimizer(client_optimizer_fn, "client_optimizer_fn")
    training = Training(core_of(model_fn), client_weighting, metrics_aggregator)
    client_work = training.client_work(
        lambda _, weights, dataset: descend(
            training.loop, client_optimizer_fn, weights, dataset, pull=strength
        )
    )
    return server.with_server(
        training, client_work, server_optimizer_fn, model_distributor, model_aggregator
    )


def build_unweighted_fed_prox(
    model_fn: Any,
    proximal_strength: float,
    client_optimizer_fn: Optimizer,
    server_optimizer_fn: Optimizer | None = None,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: UnweightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = sum_then_finalize,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """`build_weighted_fed_prox` with all clients counting equally."""
    return build_weighted_fed_prox(
        model_fn,
        proximal_strength,
        client_optimizer_fn,
        server_optimizer_fn,
        ClientWeighting.UNIFORM,
        model_distributor,
        server.unweighted(model_aggregator),
        metrics_aggregator,
    )
