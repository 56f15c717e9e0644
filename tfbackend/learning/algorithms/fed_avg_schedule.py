"""FedAvg whose clients' learning rate depends on the round."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators.factory import WeightedAggregationFactory
from tfbackend.language.computation import Computation
from tfbackend.language.placements import SERVER
from tfbackend.learning.algorithms import server
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.optimizers.scheduling import as_tensor_schedule
from tfbackend.learning.options import ClientWeighting, LoopImplementation
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates import parts
from tfbackend.learning.templates.model_delta import descend
from tfbackend.learning.templates.training import Training
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def build_weighted_fed_avg_with_optimizer_schedule(
    model_fn: Any,
    client_learning_rate_fn: Callable[[Any], Any],
    client_optimizer_fn: Callable[[Any], Optimizer],
    server_optimizer_fn: Optimizer | None = None,
    model_distributor: parts.DistributionProcess | None = None,
    model_aggregator: WeightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """FedAvg with the client optimizer `client_optimizer_fn(client_learning_rate_fn(round))`.

    The round is an int32 tensor that counts from 0. Each round reports its rate as
    `metrics["client_work"]["client_learning_rate"]`. The other arguments are
    `build_weighted_fed_avg`'s.
    """
    if not callable(client_learning_rate_fn) or not callable(client_optimizer_fn):
        raise TypeError(
            "`client_learning_rate_fn` must be a function of the round, and `client_optimizer_fn` "
            "a function of the rate, such as `learning.optimizers.build_sgdm` itself."
        )
    training = Training(core_of(model_fn), ClientWeighting.NUM_EXAMPLES, metrics_aggregator)

    @tensorflow_computation(np.int32)
    def advance(round_number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return round_number + 1, as_tensor_schedule(client_learning_rate_fn)(round_number)

    def local_update(rate: tf.Tensor, weights: Any, dataset: Any) -> Any:
        optimizer = client_optimizer_fn(rate)
        check_optimizer(optimizer, "client_optimizer_fn(rate)")
        return descend(training.loop, optimizer, weights, dataset)

    def step(round_number: Any, weights: Any, data: Any) -> tuple[Any, Any, Any]:
        round_number, rate = operators.federated_map(advance, round_number)
        result, measurements = training.run(local_update, rate, weights, data)
        measurements["client_learning_rate"] = rate
        return round_number, result, operators.federated_zip(measurements)

    client_work = parts.build_client_work(
        lambda: operators.federated_value(0, SERVER),
        step,
        training.model.weights_type,
        training.loop.data_type,
    )
    return server.with_server(
        training, client_work, server_optimizer_fn, model_distributor, model_aggregator
    )
