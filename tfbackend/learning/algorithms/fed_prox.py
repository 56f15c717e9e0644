"""FedProx (Li et al., 2020): FedAvg with a term for the distance from the server's model."""

import warnings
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
    *,
    pull_toward_server: bool | None = None,
) -> LearningProcess:
    """FedAvg with the term `proximal_strength / 2 * |weights - server's weights|^2`.

    With `pull_toward_server=True` the term is added to the loss, as in the paper. With False it
    is subtracted, which pushes clients apart: that is what TFF 0.87 computes. Left out, it is
    False, so that a ported program gives the same numbers, and a warning says so.

    The reported loss leaves the term out. The other arguments are `build_weighted_fed_avg`'s.
    """
    strength = checks.not_negative(proximal_strength, "proximal_strength")
    if pull_toward_server is None and strength:
        warnings.warn(
            "As in TFF 0.87, this FedProx pushes clients away from the server's model. Pass "
            "pull_toward_server=True for the paper's algorithm, or False to keep TFF's numbers.",
            stacklevel=2,
        )
    pull = strength if pull_toward_server else -strength
    check_optimizer(client_optimizer_fn, "client_optimizer_fn")
    training = Training(core_of(model_fn), client_weighting, metrics_aggregator)
    client_work = training.client_work(
        lambda _, weights, dataset: descend(
            training.loop, client_optimizer_fn, weights, dataset, pull=pull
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
    *,
    pull_toward_server: bool | None = None,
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
        pull_toward_server=pull_toward_server,
    )
