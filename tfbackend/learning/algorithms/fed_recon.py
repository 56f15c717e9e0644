"""Federated reconstruction (Singhal et al., 2021): training and evaluation."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.aggregators.adapters import as_weighted_aggregator
from tfbackend.aggregators.factory import UnweightedAggregationFactory, WeightedAggregationFactory
from tfbackend.language.computation import Computation
from tfbackend.learning import callbacks, finite
from tfbackend.learning.algorithms import fed_eval, server
from tfbackend.learning.metrics.aggregators import sum_then_finalize
from tfbackend.learning.models.client_loop import Outcome
from tfbackend.learning.models.core import ModelCore
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.optimizers.base import Optimizer
from tfbackend.learning.optimizers.from_keras import as_optimizer
from tfbackend.learning.optimizers.rules import build_sgdm
from tfbackend.learning.options import ClientWeighting
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.reconstruction.model import ReconstructionModel
from tfbackend.learning.reconstruction.phases import Reconstructed
from tfbackend.learning.reconstruction.splits import ReconstructionDatasetSplitFn
from tfbackend.learning.templates import parts
from tfbackend.learning.templates.model_delta import descend
from tfbackend.learning.templates.training import Training
from tfbackend.templates.aggregation import AggregationProcess

_AT_SERVER, _AT_CLIENTS = build_sgdm(1.0), build_sgdm(0.1)


def build_fed_recon(
    model_fn: Callable[[], ReconstructionModel],
    *,
    loss_fn: Callable[[], Any],
    metrics_fn: Callable[[], Any] | None = None,
    server_optimizer_fn: Optimizer = _AT_SERVER,
    client_optimizer_fn: Optimizer | Callable[[], Any] = _AT_CLIENTS,
    reconstruction_optimizer_fn: Optimizer | Callable[[], Any] = _AT_CLIENTS,
    dataset_split_fn: ReconstructionDatasetSplitFn | None = None,
    client_weighting: ClientWeighting | Callable[[Any], Any] | None = None,
    model_distributor: parts.DistributionProcess | None = None,
    model_aggregator_factory: (
        WeightedAggregationFactory | UnweightedAggregationFactory | None
    ) = None,
    metrics_aggregator: Callable[..., Computation] | None = sum_then_finalize,
) -> LearningProcess:
    """Each client trains new local variables, and then, with those frozen, the global ones.

    Only the second phase counts in the metrics and in a client's weight, and only its change is
    sent. The rest is as in `build_weighted_fed_avg`.

    Args:
        model_fn: Returns a `ReconstructionModel`. It is called for the global variables' first
            values and again, under a fixed seed, for those of the local ones.
        loss_fn: Returns the Keras loss that both phases minimise.
        metrics_fn: Returns a list of Keras metrics. `loss` is added to them.
        server_optimizer_fn: The server's optimizer.
        client_optimizer_fn: Trains the global variables at a client. It may also be a function
            that returns a Keras optimizer.
        reconstruction_optimizer_fn: Likewise for the local variables.
        dataset_split_fn: From a client's batches to those of each phase. By default they alternate.
        client_weighting: A `ClientWeighting`, or a function from a client's unfinalized metrics to
            its weight. By default clients count by their examples.
        model_distributor: Takes the global weights to the clients. By default a broadcast.
        model_aggregator_factory: Combines the changes. By default `MeanFactory()`. An unweighted
            one needs `ClientWeighting.UNIFORM`.
        metrics_aggregator: As for `build_weighted_fed_avg`.
    """
    weighting = ClientWeighting.NUM_EXAMPLES if client_weighting is None else client_weighting
    aggregator = _weighted(model_aggregator_factory, weighting)
    model = Reconstructed(
        model_fn, loss_fn, metrics_fn, reconstruction_optimizer_fn, dataset_split_fn
    )
    trainable = model.initial_weights.trainable
    optimizer = as_optimizer(client_optimizer_fn, "client_optimizer_fn", trainable)
    training = (
        _WeightedByMetrics(model, weighting, metrics_aggregator)
        if callable(weighting)
        else Training(model, weighting, metrics_aggregator)
    )
    client_work = training.client_work(
        lambda _, weights, dataset: descend(training.loop, optimizer, weights, dataset)
    )
    return server.with_server(
        training, client_work, server_optimizer_fn, model_distributor, aggregator
    )


def build_fed_recon_eval(
    model_fn: Callable[[], ReconstructionModel],
    *,
    loss_fn: Callable[[], Any],
    metrics_fn: Callable[[], Any] | None = None,
    reconstruction_optimizer_fn: Optimizer | Callable[[], Any] = _AT_CLIENTS,
    dataset_split_fn: ReconstructionDatasetSplitFn | None = None,
    model_distributor: parts.DistributionProcess | None = None,
    metrics_aggregation_process: AggregationProcess | None = None,
) -> LearningProcess:
    """Each client trains new local variables on some batches, and is measured on the others.

    It is used as `build_fed_eval`'s process is, and takes the last two arguments as that does. The
    others are as for `build_fed_recon`.
    """
    model = Reconstructed(
        model_fn, loss_fn, metrics_fn, reconstruction_optimizer_fn, dataset_split_fn
    )
    return fed_eval.evaluation_of(model, model_distributor, metrics_aggregation_process)


def _weighted(aggregator: Any, weighting: Any) -> WeightedAggregationFactory | None:
    if aggregator is None or isinstance(aggregator, WeightedAggregationFactory):
        return aggregator
    if not isinstance(aggregator, UnweightedAggregationFactory):
        raise TypeError(
            f"`model_aggregator_factory` must be an aggregation factory; got {aggregator!r}."
        )
    if weighting is not ClientWeighting.UNIFORM:
        raise ValueError(
            "An unweighted `model_aggregator_factory` would ignore the clients' weights. Give "
            "`client_weighting=ClientWeighting.UNIFORM` with it."
        )
    return as_weighted_aggregator(aggregator)


class _WeightedByMetrics(Training):
    """Also rejects a client whose weight is not finite, which would spoil the whole round."""

    def __init__(self, model: ModelCore, weigh: Callable[[Any], Any], aggregator: Any) -> None:
        super().__init__(model, ClientWeighting.NUM_EXAMPLES, aggregator)
        self._weigh = weigh

    def client_result(
        self, update: Any, weights: ModelWeights, outcome: Outcome, also_sent: Any = ()
    ) -> tuple[parts.ClientResult, Any, tf.Tensor]:
        weight = tf.cast(callbacks.call(self._weigh, outcome.metrics), tf.float32)
        if weight.shape.rank != 0:
            raise ValueError(
                f"`client_weighting` must return one number; got the shape {weight.shape}. Each "
                "metric that it is given is a list of totals."
            )
        *sent, rejected = super().client_result(
            update, weights, outcome._replace(num_examples=weight), also_sent
        )
        has_weight = tf.math.is_finite(weight)
        result, metrics = finite.zeros_unless(has_weight, sent)
        return result, metrics, finite.select(has_weight, rejected, tf.ones_like(rejected))
