"""Learning processes in which each client keeps a state of its own from round to round."""

import collections
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.language import types
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.learning import finite
from tfbackend.learning.data_path import DataPath
from tfbackend.learning.models import conversion, core
from tfbackend.learning.models.client_loop import ClientLoop, Outcome
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.optimizers.rules import build_sgdm
from tfbackend.learning.process import LearningProcess, LearningProcessOutput
from tfbackend.learning.templates.constraints import Constraints
from tfbackend.learning.templates.finalizer import build_optimizer_finalizer
from tfbackend.learning.templates.training import Training
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation


class StateWithClients(NamedTuple):
    """All but `clients` are at the server. `totals` is the sum of what clients have added to it."""

    global_model_weights: Any
    totals: Any
    finalizer: Any
    clients: Any


# TensorFlow code: (totals, own state, weights, dataset) -> (outcome, own state, change of totals)
LocalTraining = Callable[[Any, Any, Any, Any], tuple[Outcome, Any, Any]]


def build_training(
    training: Training,
    train: LocalTraining,
    first_totals: Callable[[], Any],
    first_own: Callable[[], Any],
    optimizer: Optimizer | None,
    personalize: Callable[[Any, Any], Any] | None = None,
) -> LearningProcess:
    """FedAvg in which clients `train` with a state of their own. A rejected one keeps its old one.

    `first_totals` and `first_own` are TensorFlow code, and `personalize` is `DataPath`'s. The
    metrics are laid out as FedAvg's.
    """
    optimizer = build_sgdm(1.0) if optimizer is None else optimizer
    check_optimizer(optimizer, "server_optimizer_fn")
    constraints = Constraints(training.loop.constraints)
    finalizer = build_optimizer_finalizer(
        optimizer, training.model.weights_type, training.statistics, constraints
    )

    @tensorflow_computation
    def client_update(totals: Any, own: Any, weights: Any, dataset: Any) -> Any:
        outcome, new_own, change = train(totals, own, weights, dataset)
        update = tf.nest.map_structure(tf.subtract, weights.trainable, outcome.weights.trainable)
        result, metrics, rejected = training.client_result(update, weights, outcome)
        accepted = tf.equal(rejected, 0)
        own = tf.nest.map_structure(functools.partial(finite.select, accepted), new_own, own)
        return result, metrics, rejected, own, finite.zeros_unless(accepted, change)

    add = tensorflow_computation(lambda a, b: tf.nest.map_structure(tf.add, a, b))

    def one_round(state: Any, client_data: Any) -> tuple[StateWithClients, Any]:
        totals, weights = state.totals, state.global_model_weights
        sent = operators.federated_broadcast(totals), operators.federated_broadcast(weights)
        outputs: Any = operators.federated_map(
            client_update, (sent[0], state.clients, sent[1], client_data)
        )
        result, metrics, rejected, own, change = outputs
        update = operators.federated_mean(result.update, result.update_weight)
        final = finalizer.next(state.finalizer, weights, update)
        totals = operators.federated_map(add, (totals, operators.federated_sum(change)))
        return StateWithClients(final.result, totals, final.state, own), collections.OrderedDict(
            client_work=training.measurements(metrics, rejected), finalizer=final.measurements
        )

    return build_process(
        training.loop, one_round, first_own, personalize, first_totals, finalizer.initialize
    )


def build_process(
    loop: ClientLoop,
    one_round: Callable[[Any, Any], tuple[Any, Any]],
    first_own: Callable[[], Any],
    personalize: Callable[[Any, Any], Any] | None,
    first_totals: Callable[[], Any] = tuple,
    first_finalizer: Callable[[], Any] = lambda: operators.federated_value((), SERVER),
) -> LearningProcess:
    """The process whose state is a `StateWithClients`. `one_round` gives it, and the metrics."""
    model = loop.model

    def at_server(make: Callable[[], Any]) -> Any:
        return operators.federated_eval(tensorflow_computation(lambda: make()), SERVER)

    @federated_computation
    def initialize() -> StateWithClients:
        weights = at_server(lambda: core.as_tensors(model.initial_weights))
        own = operators.federated_broadcast(at_server(first_own))
        return StateWithClients(weights, at_server(first_totals), first_finalizer(), own)

    first = StateWithClients(*initialize.type_signature.result)
    placed = first._replace(clients=types.FederatedType(first.clients.member, CLIENTS))
    unplaced = StateWithClients(*(part.member for part in first))

    @federated_computation(placed, types.FederatedType(loop.data_type, CLIENTS))
    def next_fn(state: Any, client_data: Any) -> LearningProcessOutput:
        state, metrics = one_round(state, client_data)
        return LearningProcessOutput(state, operators.federated_zip(metrics))

    @federated_computation(types.to_type(unplaced))
    def get_model_weights(state: Any) -> Any:
        return state.global_model_weights

    @federated_computation(unplaced, model.weights_type)
    def set_model_weights(state: Any, model_weights: Any) -> StateWithClients:
        return StateWithClients(*state)._replace(global_model_weights=model_weights)

    export = functools.partial(conversion.export_of, model)
    process = LearningProcess(
        initialize, next_fn, get_model_weights, set_model_weights, model_export=export
    )
    process.data_path = DataPath(model, personalize=personalize)
    return process
