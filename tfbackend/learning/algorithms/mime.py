"""Mime Lite (Karimireddy et al., 2020): clients step with an optimizer state that they share."""

import warnings
from collections.abc import Callable
from typing import Any

from tfbackend.aggregators import factory
from tfbackend.language import intrinsics, walks
from tfbackend.language.computation import Computation
from tfbackend.learning.algorithms import server
from tfbackend.learning.algorithms.mime_work import MimeWork
from tfbackend.learning.metrics.aggregators import sum_then_finalize
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.optimizers import rules
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.options import ClientWeighting, LoopImplementation
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates.parts import DistributionProcess
from tfbackend.learning.templates.training import Training
from tfbackend.privacy import marks
from tfbackend.templates.aggregation import AggregationProcess

_PLAIN_AVERAGE = rules.build_sgdm(1.0)


def build_weighted_mime_lite(
    model_fn: Any,
    base_optimizer: Optimizer,
    server_optimizer: Optimizer = _PLAIN_AVERAGE,
    client_weighting: ClientWeighting = ClientWeighting.NUM_EXAMPLES,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: factory.WeightedAggregationFactory | None = None,
    full_gradient_aggregator: factory.WeightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """FedAvg whose clients all use the server's optimizer state, and leave it as it is.

    Each client also sends the mean gradient of all its data at the server's weights. Their mean
    advances that state once a round. A client is rejected if either upload is not finite.

    Args:
        model_fn: As for `build_weighted_fed_avg`.
        base_optimizer: Takes the clients' steps. Its state must not depend on the weights.
        server_optimizer: Applies the clients' mean change. By default a plain average.
        client_weighting: Whether clients count by their examples or equally, in both means.
        model_distributor: Takes the weights to the clients. By default a broadcast.
        model_aggregator: Combines the changes. By default `MeanFactory()`.
        full_gradient_aggregator: Combines the gradients. By default `MeanFactory()`. It must be
            private or secure if `model_aggregator` is to be of use as such. The measurements of
            one that is given are `metrics["client_work"]["full_gradient_aggregator"]`.
        metrics_aggregator: As for `build_weighted_fed_avg`.
        loop_implementation: Has no effect.
    """
    training = Training(core_of(model_fn), client_weighting, metrics_aggregator)
    work = MimeWork(training, base_optimizer, full_gradient_aggregator)
    return _complete(work, server_optimizer, model_distributor, model_aggregator)


def build_unweighted_mime_lite(
    model_fn: Any,
    base_optimizer: Optimizer,
    server_optimizer: Optimizer = _PLAIN_AVERAGE,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: factory.UnweightedAggregationFactory | None = None,
    full_gradient_aggregator: factory.UnweightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = sum_then_finalize,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """`build_weighted_mime_lite` with all clients counting equally, as privacy needs.

    An aggregator of your own sees a rejected client as zeros.
    """
    training = Training(core_of(model_fn), ClientWeighting.UNIFORM, metrics_aggregator)
    gradients = None
    if full_gradient_aggregator is not None:
        factory.check_unweighted(full_gradient_aggregator, "full_gradient_aggregator")
        gradients = server.unweighted(full_gradient_aggregator)
    work = MimeWork(training, base_optimizer, gradients, default=server.unweighted(None))
    return _complete(work, server_optimizer, model_distributor, server.unweighted(model_aggregator))


def build_mime_lite_with_optimizer_schedule(
    model_fn: Any,
    learning_rate_fn: Callable[[Any], Any],
    base_optimizer: Optimizer,
    server_optimizer: Optimizer = _PLAIN_AVERAGE,
    client_weighting: ClientWeighting = ClientWeighting.NUM_EXAMPLES,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: factory.WeightedAggregationFactory | None = None,
    full_gradient_aggregator: factory.WeightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """Mime Lite with `learning_rate_fn(round)` in place of the base optimizer's own rate.

    The round is an int32 tensor that counts from 0. The other arguments are
    `build_weighted_mime_lite`'s.
    """
    if not callable(learning_rate_fn):
        raise TypeError(
            f"`learning_rate_fn` must be a function of the round; got {learning_rate_fn!r}."
        )
    training = Training(core_of(model_fn), client_weighting, metrics_aggregator)
    work = MimeWork(training, base_optimizer, full_gradient_aggregator)
    return _complete(work, server_optimizer, model_distributor, model_aggregator, learning_rate_fn)


def _complete(
    work: MimeWork,
    optimizer: Optimizer,
    distributor: DistributionProcess | None,
    aggregator: factory.WeightedAggregationFactory | None,
    schedule: Callable[[Any], Any] | None = None,
) -> LearningProcess:
    check_optimizer(optimizer, "server_optimizer")
    client_work = work.plain() if schedule is None else work.scheduled(schedule)
    if not isinstance(aggregator, factory.WeightedAggregationFactory) or not work.sends_gradients:
        return server.with_server(work.training, client_work, optimizer, distributor, aggregator)

    def create(*types: Any) -> AggregationProcess:
        aggregation = aggregator.create(*types)
        _warn_of_bare_gradients(aggregation.next, work.aggregation.next)
        return aggregation

    checked: Any = factory.wrap_factory(aggregator, create)
    return server.with_server(work.training, client_work, optimizer, distributor, checked)


def _warn_of_bare_gradients(of_updates: Any, of_gradients: Any) -> None:
    """TFF accepts such a program, so it runs. Its privacy analysis names the leak."""
    for kind, is_of_kind, effect in (
        ("private", marks.adds_noise, "get no noise, so no epsilon holds"),
        ("secure", _is_secure, "are summed in the clear"),
    ):
        if is_of_kind(of_updates) and not is_of_kind(of_gradients):
            warnings.warn(
                f"`model_aggregator` is {kind}, but Mime Lite's clients also send their gradients, "
                f"which {effect}. Give a {kind} `full_gradient_aggregator` too.",
                stacklevel=7,
            )


def _is_secure(aggregate: Any) -> bool:
    return intrinsics.Channel.SECURE in walks.aggregation_kinds(aggregate.to_building_block())
