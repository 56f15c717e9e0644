"""A shared model on which each client has a head of its own (after Arivazhagan et al., 2019)."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.language.computation import Computation
from tfbackend.learning import finite
from tfbackend.learning.algorithms.head_choice import HeadChoice, positions
from tfbackend.learning.metrics.aggregators import sum_then_finalize
from tfbackend.learning.models.client_loop import ClientLoop
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.models.core import ModelCore
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.options import ClientWeighting
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates import stateful
from tfbackend.learning.templates.model_delta import descend
from tfbackend.learning.templates.training import Training
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def build_personal_head(
    model_fn: Any,
    client_optimizer_fn: Optimizer,
    server_optimizer_fn: Optimizer | None = None,
    *,
    head: HeadChoice = None,
    client_weighting: ClientWeighting = ClientWeighting.NUM_EXAMPLES,
    metrics_aggregator: Callable[..., Computation] | None = None,
) -> LearningProcess:
    """FedAvg in which each client keeps the head that it has trained, and goes on from that.

    The server averages the heads too. A new client starts from that mean, and an export holds it.

    Args:
        head: The names of layers, or positions among the trainable weights. By default, the last
            layer that has any. The other arguments are `build_weighted_fed_avg`'s.
    """
    check_optimizer(client_optimizer_fn, "client_optimizer_fn")
    training = Training(core_of(model_fn), client_weighting, metrics_aggregator)
    heads = _Heads(training.model, head)

    def train(_: Any, own: Any, weights: Any, dataset: Any) -> Any:
        _, outcome = descend(training.loop, client_optimizer_fn, heads.on(own, weights), dataset)
        return outcome, heads.of(outcome.weights, own["has_head"] | (outcome.num_examples > 0)), ()

    return stateful.build_training(
        training, train, tuple, heads.none, server_optimizer_fn, heads.on
    )


def build_personal_head_eval(model_fn: Any, *, head: HeadChoice = None) -> LearningProcess:
    """Evaluates each client with its own head, as a run's `--eval`; any other with the mean."""
    loop = ClientLoop(core_of(model_fn), training=False)
    model, heads = loop.model, _Heads(loop.model, head)
    model.check_summable()

    @tensorflow_computation
    def evaluate(own: Any, weights: Any, dataset: Any) -> Any:
        return loop.run(heads.on(own, weights), dataset).metrics

    def one_round(state: Any, data: Any) -> tuple[Any, Any]:
        weights = operators.federated_broadcast(state.global_model_weights)
        totals: Any = operators.federated_map(evaluate, (state.clients, weights, data))
        metrics = sum_then_finalize(model.metric_finalizers, totals.type_signature.member)(totals)
        figures = OrderedDict(current_round_metrics=metrics)
        return state, OrderedDict(client_work=OrderedDict(eval=figures))

    return stateful.build_process(loop, one_round, heads.none, heads.on)


class _Heads:
    """Moves a head between a model's weights and a client's state."""

    def __init__(self, model: ModelCore, choice: HeadChoice) -> None:
        self._first = tf.nest.flatten(model.initial_weights.trainable)
        self._positions = positions(model, choice)

    def none(self) -> Any:
        zeros = (tf.zeros(self._first[n].shape, self._first[n].dtype) for n in self._positions)
        return self._state(False, zeros)

    def of(self, weights: Any, has_head: Any) -> Any:
        trainable = tf.nest.flatten(weights.trainable)
        return self._state(has_head, (trainable[n] for n in self._positions))

    def on(self, own: Any, weights: Any) -> Any:
        trainable = tf.nest.flatten(weights.trainable)
        for n, weight in zip(self._positions, own["head"].values(), strict=True):
            trainable[n] = finite.select(own["has_head"], weight, trainable[n])
        return weights._replace(trainable=tf.nest.pack_sequence_as(weights.trainable, trainable))

    def _state(self, has_head: Any, weights: Any) -> Any:
        # The names keep an evaluation from taking these for other weights of the same shapes.
        head = OrderedDict(zip((f"trainable_{n}" for n in self._positions), weights, strict=True))
        return OrderedDict(has_head=tf.convert_to_tensor(has_head), head=head)
