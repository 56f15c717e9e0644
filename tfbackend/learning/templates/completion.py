"""Gives a process of separate parts what the built-in algorithms do with the whole model.

The parts exchange only the trainable weights. So the changes of moving statistics go beside the
user's aggregator, as a plain mean. The state and the metrics keep the types that the parts give.
"""

import collections
from typing import Any

from tfbackend.aggregators import factory
from tfbackend.language import intrinsics, types, walks
from tfbackend.learning import finite, signatures
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.templates import parts
from tfbackend.learning.templates.constraints import Constraints
from tfbackend.learning.templates.finalizer import OptimizerFinalizer, build_optimizer_finalizer
from tfbackend.learning.templates.model_delta import ModelDeltaWork
from tfbackend.learning.templates.statistics import Statistics
from tfbackend.privacy import marks
from tfbackend.templates.aggregation import AggregationProcess
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


def complete(
    work: parts.ClientWorkProcess, aggregator: AggregationProcess, finalizer: parts.FinalizerProcess
) -> tuple[parts.ClientWorkProcess, AggregationProcess, parts.FinalizerProcess]:
    """Returns parts that also average the model's statistics, and keep to its constraints."""
    if not isinstance(work, ModelDeltaWork):
        return work, aggregator, finalizer
    training, statistics = work.training, work.training.statistics
    constraints = Constraints(training.loop.constraints, not marks.adds_noise(aggregator.next))
    weights_type = signatures.input_of(finalizer, 1)
    is_the_model = training.model.weights_type.is_assignable_from(weights_type)
    if statistics.positions:
        _check_may_bypass(aggregator, is_the_model)
        work = work.with_statistics()
        aggregator = _with_mean_of_statistics(aggregator, *signatures.result_of(work))
    if not is_the_model or not (statistics.positions or constraints.by_position):
        return work, aggregator, finalizer
    if isinstance(finalizer, OptimizerFinalizer):
        should_reject = finalizer.should_reject
        finalizer = build_optimizer_finalizer(
            finalizer.optimizer,
            weights_type,
            statistics,
            constraints,
            lambda state, update: should_reject(state, statistics.trainable_part(update)),
        )
    elif statistics.positions:
        finalizer = _given_new_statistics(finalizer, statistics, signatures.result_of(aggregator))
    return work, aggregator, finalizer


def _check_may_bypass(aggregator: AggregationProcess, is_the_model: bool) -> None:
    next_fn: Any = aggregator.next
    is_secure = intrinsics.Channel.SECURE in walks.aggregation_kinds(next_fn.to_building_block())
    if is_secure or marks.adds_noise(next_fn):
        problem = f"would go round your {'secure' if is_secure else 'private'} aggregator"
    elif not is_the_model:
        problem = "have no place in the server's weights, which are not the model's"
    else:
        return
    raise ValueError(
        f"The model has moving statistics, such as BatchNormalization's, which {problem}. Use "
        "`build_weighted_fed_avg` or `build_unweighted_fed_avg`, whose `model_aggregator` covers "
        "them; or freeze those layers, or use LayerNormalization or GroupNormalization."
    )


def _with_mean_of_statistics(
    aggregator: AggregationProcess, update_type: Any, weight_type: types.Type
) -> AggregationProcess:
    @tensorflow_computation(update_type["statistics"])
    def unless_empty(changes: Any) -> Any:
        return finite.zeros_unless(finite.all_finite(changes), changes)

    def step(state: Any, update: Any, weight: Any) -> tuple[Any, Any, Any]:
        output = aggregator.next(state, update["trainable"], weight)
        mean = operators.federated_mean(update["statistics"], weight)
        result = collections.OrderedDict(
            trainable=output.result, statistics=operators.federated_map(unless_empty, mean)
        )
        return output.state, result, output.measurements

    return factory.build_process(lambda: aggregator.initialize(), step, update_type, weight_type)


def _given_new_statistics(
    finalizer: parts.FinalizerProcess, statistics: Statistics, update_type: types.Type
) -> parts.FinalizerProcess:
    """A user's finalizer gets weights whose statistics have already moved."""
    weights_type = signatures.input_of(finalizer, 1)

    @tensorflow_computation(
        types.StructWithPythonType(weights_type.items(), ModelWeights), update_type
    )
    def move(weights: ModelWeights, update: Any) -> ModelWeights:
        return weights._replace(non_trainable=statistics.split(update, weights.non_trainable)[1])

    def step(state: Any, weights: Any, update: Any) -> tuple[Any, Any, Any]:
        moved = operators.federated_map(move, (weights, update))
        output = finalizer.next(state, moved, update["trainable"])
        return output.state, output.result, output.measurements

    return parts.build_finalizer(
        lambda: finalizer.initialize(),
        step,
        weights_type,
        update_type,
        get_hparams_fn=finalizer.get_hparams,
        set_hparams_fn=finalizer.set_hparams,
    )
