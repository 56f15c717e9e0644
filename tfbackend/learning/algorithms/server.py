"""The server's half of the training algorithms: aggregate the updates, then take a step."""

import collections
from typing import Any

from tfbackend.aggregators import factory
from tfbackend.aggregators.adapters import as_weighted_aggregator
from tfbackend.aggregators.mean import MeanFactory
from tfbackend.language import types
from tfbackend.learning import signatures
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.optimizers.rules import build_sgdm
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates import composer, finalizer, parts
from tfbackend.learning.templates.constraints import Constraints
from tfbackend.learning.templates.training import Training
from tfbackend.privacy import marks
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators


def with_server(
    training: Training,
    client_work: parts.ClientWorkProcess,
    optimizer: Optimizer | None,
    distributor: parts.DistributionProcess | None,
    aggregator: factory.WeightedAggregationFactory | None,
    sends_gradients: bool = False,
) -> LearningProcess:
    """Completes an algorithm. By default the server adopts the clients' weighted mean."""
    optimizer = build_sgdm(1.0) if optimizer is None else optimizer
    check_optimizer(optimizer, "server_optimizer_fn")
    aggregator = MeanFactory() if aggregator is None else aggregator
    if not isinstance(aggregator, factory.WeightedAggregationFactory):
        raise TypeError(
            f"`model_aggregator` must be a weighted aggregation factory; got {aggregator!r}. Give "
            "an unweighted one, such as `dp_aggregator`, to `build_unweighted_fed_avg` or another "
            "unweighted algorithm, or wrap it in `aggregators.as_weighted_aggregator`."
        )
    model = training.model
    aggregation = aggregator.create(*signatures.result_of(client_work))
    averages_models = not sends_gradients and not marks.adds_noise(aggregation.next)
    constraints = Constraints(training.loop.constraints, averages_models)
    step = finalizer.build_optimizer_finalizer(
        optimizer, model.weights_type, training.statistics, constraints
    )
    return composer.compose_for_model(model, distributor, client_work, aggregation, step)


def unweighted(
    aggregator: factory.UnweightedAggregationFactory | None,
) -> factory.WeightedAggregationFactory:
    """Fits the `model_aggregator` of an unweighted algorithm to `with_server`."""
    if aggregator is None:
        return _MeanOfAccepted()
    return as_weighted_aggregator(factory.check_unweighted(aggregator, "model_aggregator"))


class _MeanOfAccepted(factory.WeightedAggregationFactory):
    """`UnweightedMeanFactory`, in state and measurements, but not counting rejected clients."""

    def create(self, value_type: types.Type, weight_type: types.Type) -> AggregationProcess:
        def step(state: Any, value: Any, accepted: Any) -> tuple[Any, Any, Any]:
            empty = parts.nothing_at_server()
            measurements = collections.OrderedDict(mean_value=empty, mean_count=empty)
            return state, operators.federated_mean(value, accepted), measurements

        return factory.build_process(
            lambda: (parts.nothing_at_server(),) * 2, step, value_type, weight_type
        )
