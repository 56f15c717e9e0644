"""FedSGD (McMahan et al., 2017): one server step along the gradient of all the round's data."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.aggregators.factory import WeightedAggregationFactory
from tfbackend.language.computation import Computation
from tfbackend.learning.algorithms import server
from tfbackend.learning.models.client_loop import ClientLoop, Outcome
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.optimizers.base import Optimizer
from tfbackend.learning.optimizers.rules import build_sgdm
from tfbackend.learning.options import ClientWeighting, LoopImplementation
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates.parts import DistributionProcess
from tfbackend.learning.templates.training import Training


def build_fed_sgd(
    model_fn: Any,
    server_optimizer_fn: Optimizer | None = None,
    model_distributor: DistributionProcess | None = None,
    model_aggregator: WeightedAggregationFactory | None = None,
    metrics_aggregator: Callable[..., Computation] | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> LearningProcess:
    """Each client sends its mean gradient at the server's weights, weighted by its examples.

    The server's optimizer is by default SGD at rate 0.1. The other arguments are
    `build_weighted_fed_avg`'s.
    """
    training = Training(core_of(model_fn), ClientWeighting.NUM_EXAMPLES, metrics_aggregator)
    if training.loop.rewritten:
        raise ValueError(
            "A layer of the model writes its own trainable weights, as SpectralNormalization does, "
            "and a gradient cannot carry that to the server. Use `build_weighted_fed_avg`."
        )

    return server.with_server(
        training,
        training.client_work(lambda _, weights, data: mean_gradient(training.loop, weights, data)),
        build_sgdm(0.1) if server_optimizer_fn is None else server_optimizer_fn,
        model_distributor,
        model_aggregator,
        sends_gradients=True,
    )


def mean_gradient(loop: ClientLoop, weights: ModelWeights, dataset: Any) -> tuple[Any, Outcome]:
    """The mean, over all a client's examples, of the gradient at these weights."""

    def step(trainable: Any, totals: Any, gradients: Any, count: tf.Tensor) -> tuple[Any, Any]:
        def add(total: tf.Tensor, gradient: Any) -> tf.Tensor:
            if gradient is None:
                return total
            return total + tf.cast(count, total.dtype) * tf.convert_to_tensor(gradient)

        totals = tf.nest.map_structure(add, totals, gradients)
        return weights.trainable if loop.rewritten else trainable, totals

    zeros = tf.nest.map_structure(tf.zeros_like, weights.trainable)
    outcome = loop.run(weights, dataset, step, zeros)
    count = tf.maximum(outcome.num_examples, 1.0)
    return tf.nest.map_structure(lambda x: x / tf.cast(count, x.dtype), outcome.memory), outcome
