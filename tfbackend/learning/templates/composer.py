"""A learning algorithm from its four parts."""

import collections
import functools
from typing import Any, NamedTuple

from tfbackend.language import type_checks, types
from tfbackend.language.computation import Computation, function_type
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.learning import signatures
from tfbackend.learning.data_path import DataPath
from tfbackend.learning.models import conversion, core
from tfbackend.learning.process import LearningProcess, LearningProcessOutput
from tfbackend.learning.templates import completion, parts
from tfbackend.learning.templates.model_delta import ModelDeltaWork
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation


class LearningAlgorithmState(NamedTuple):
    """The model's weights, and the state of each part."""

    global_model_weights: Any
    distributor: Any
    client_work: Any
    aggregator: Any
    finalizer: Any


def compose_learning_process(
    initial_model_weights_fn: Computation,
    model_weights_distributor: parts.DistributionProcess,
    client_work: parts.ClientWorkProcess,
    model_update_aggregator: AggregationProcess,
    model_finalizer: parts.FinalizerProcess,
) -> LearningProcess:
    """Returns the process whose round distributes, works, aggregates and finalizes.

    Its metrics are the four parts' measurements, under `distributor`, `client_work`, `aggregator`
    and `finalizer`. Its hyperparameters are those of `client_work` and `finalizer`.

    With `build_model_delta_client_work`, moving statistics become the clients' mean, weighted as
    the updates are. They do not pass through the aggregator.

    Args:
        initial_model_weights_fn: A computation of no arguments that returns unplaced weights.
        model_weights_distributor: Takes the weights to the clients.
        client_work: Turns the weights and a client's data into a `ClientResult`.
        model_update_aggregator: A weighted process that combines the `ClientResult`s.
        model_finalizer: Turns the weights and the combined update into new weights.
    """
    first = (initial_model_weights_fn, model_weights_distributor)
    others = (client_work, model_update_aggregator, model_finalizer)
    _check_parts(*first, *others)
    work, aggregator, finalizer = completion.complete(*others)
    model = client_work.training.model if isinstance(client_work, ModelDeltaWork) else None
    weights_type = function_type(initial_model_weights_fn, "initial_model_weights_fn").result
    if model is not None and not model.weights_type.is_assignable_from(weights_type):
        model = None
    return _compose(*first, work, aggregator, finalizer, model)


def compose_for_model(
    model: core.ModelCore,
    distributor: parts.DistributionProcess | None,
    client_work: parts.ClientWorkProcess,
    aggregator: AggregationProcess,
    finalizer: parts.FinalizerProcess,
) -> LearningProcess:
    """As `compose_learning_process`, for a model that gives the first weights and predictions."""
    if distributor is None:
        distributor = parts.build_broadcast_process(model.weights_type)

    @tensorflow_computation
    def initial_model_weights() -> Any:
        return core.as_tensors(model.initial_weights)

    return _compose(initial_model_weights, distributor, client_work, aggregator, finalizer, model)


def _compose(
    initial_weights: Computation,
    distributor: parts.DistributionProcess,
    client_work: parts.ClientWorkProcess,
    aggregator: AggregationProcess,
    finalizer: parts.FinalizerProcess,
    model: core.ModelCore | None,
) -> LearningProcess:
    weights_type = _check_parts(initial_weights, distributor, client_work, aggregator, finalizer)

    @federated_computation
    def initialize() -> Any:
        states = (part.initialize() for part in (distributor, client_work, aggregator, finalizer))
        weights = operators.federated_eval(initial_weights, SERVER)
        return operators.federated_zip(LearningAlgorithmState(weights, *states))

    data_type = types.FederatedType(signatures.input_of(client_work, 2), CLIENTS)

    @federated_computation(initialize.type_signature.result, data_type)
    def next_fn(state: Any, client_data: Any) -> LearningProcessOutput:
        sent = distributor.next(state.distributor, state.global_model_weights)
        worked = client_work.next(state.client_work, sent.result, client_data)
        combined = aggregator.next(
            state.aggregator, worked.result.update, worked.result.update_weight
        )
        final = finalizer.next(state.finalizer, state.global_model_weights, combined.result)
        outputs = (sent, worked, combined, final)
        new_state = LearningAlgorithmState(final.result, *(output.state for output in outputs))
        metrics = collections.OrderedDict(
            zip(new_state._fields[1:], (output.measurements for output in outputs), strict=True)
        )
        return LearningProcessOutput(*map(operators.federated_zip, (new_state, metrics)))

    state_type = initialize.type_signature.result.member

    @federated_computation(state_type)
    def get_model_weights(state: Any) -> Any:
        return state.global_model_weights

    @federated_computation(state_type, weights_type)
    def set_model_weights(state: Any, model_weights: Any) -> LearningAlgorithmState:
        return LearningAlgorithmState(*state)._replace(global_model_weights=model_weights)

    @federated_computation(state_type)
    def get_hparams(state: Any) -> Any:
        return collections.OrderedDict(
            client_work=client_work.get_hparams(state.client_work),
            finalizer=finalizer.get_hparams(state.finalizer),
        )

    @federated_computation(state_type, get_hparams.type_signature.result)
    def set_hparams(state: Any, hparams: Any) -> LearningAlgorithmState:
        return LearningAlgorithmState(*state)._replace(
            client_work=client_work.set_hparams(state.client_work, hparams.client_work),
            finalizer=finalizer.set_hparams(state.finalizer, hparams.finalizer),
        )

    process = LearningProcess(
        initialize,
        next_fn,
        get_model_weights,
        set_model_weights,
        get_hparams_fn=get_hparams,
        set_hparams_fn=set_hparams,
        model_export=None if model is None else functools.partial(conversion.export_of, model),
    )
    process.data_path = None if model is None else DataPath(model)
    return process


def _check_parts(
    initial_weights: Any, distributor: Any, client_work: Any, aggregator: Any, finalizer: Any
) -> types.Type:
    """Checks that each part takes what the one before it gives. Returns the weights' type."""
    signature = function_type(initial_weights, "initial_model_weights_fn")
    if signature.parameter is not None or types.has_placement(signature.result):
        raise TypeError(
            "initial_model_weights_fn must take no arguments and return unplaced weights; "
            f"its type is {types.brief(signature)}."
        )
    for name, part, kind in (
        ("The distributor", distributor, parts.DistributionProcess),
        ("The client work", client_work, parts.ClientWorkProcess),
        ("The aggregator", aggregator, AggregationProcess),
        ("The finalizer", finalizer, parts.FinalizerProcess),
    ):
        if not isinstance(part, kind):
            raise TypeError(f"{name} must be a {kind.__name__}; got {type(part).__name__}.")
    if not aggregator.is_weighted:
        raise TypeError(
            "The aggregator must take weights. To ignore them, create it from "
            "`aggregators.as_weighted_aggregator(factory)`."
        )
    takes, gives = signatures.input_of, signatures.result_of
    for expected, actual, what in (
        (takes(distributor, 1), signature.result, "The weights given to the distributor"),
        (takes(client_work, 1), gives(distributor), "The weights given to the client work"),
        (takes(aggregator, 1), gives(client_work)[0], "The update given to the aggregator"),
        (takes(aggregator, 2), gives(client_work)[1], "The weight given to the aggregator"),
        (takes(finalizer, 1), signature.result, "The weights given to the finalizer"),
        (takes(finalizer, 2), gives(aggregator), "The update given to the finalizer"),
    ):
        type_checks.check_assignable(expected, actual, what)
    return signature.result
