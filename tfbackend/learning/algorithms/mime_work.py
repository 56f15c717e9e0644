"""Mime Lite's client work, whose state is the base optimizer's and the gradient aggregator's."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend.aggregators.factory import WeightedAggregationFactory
from tfbackend.aggregators.mean import MeanFactory
from tfbackend.language import types
from tfbackend.language.placements import SERVER
from tfbackend.learning import callbacks, finite
from tfbackend.learning.algorithms.fed_sgd import mean_gradient
from tfbackend.learning.models import core
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.optimizers import rules
from tfbackend.learning.optimizers.base import LEARNING_RATE_KEY, Optimizer, check_optimizer
from tfbackend.learning.optimizers.scheduling import as_tensor_schedule
from tfbackend.learning.templates import parts
from tfbackend.learning.templates.training import Training
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation


class MimeWork:
    """Builds the client work, with or without a schedule.

    Args:
        training: The model.
        optimizer: The base optimizer.
        aggregator: The user's aggregator of the gradients, if any.
        default: What stands in for that. By default `MeanFactory()`.

    Attributes:
        aggregation: The process that combines the gradients.
        sends_gradients: False if nothing would read them, which saves a pass over the data.
    """

    def __init__(
        self,
        training: Training,
        optimizer: Optimizer,
        aggregator: WeightedAggregationFactory | None,
        default: WeightedAggregationFactory | None = None,
    ) -> None:
        check_optimizer(optimizer, "base_optimizer")
        if not isinstance(aggregator, WeightedAggregationFactory | None):
            raise TypeError(
                "`full_gradient_aggregator` must be a weighted aggregation factory; got "
                f"{aggregator!r}. Give an unweighted one to `build_unweighted_mime_lite`, or wrap "
                "it in `aggregators.as_weighted_aggregator`."
            )
        self.training = training
        self._optimizer = optimizer
        self._is_measured = aggregator is not None
        self.sends_gradients = self._is_measured or not rules.is_plain_sgd(optimizer)
        weights_type: Any = training.model.weights_type
        self._gradient_type = weights_type.trainable
        self.aggregation = (aggregator or default or MeanFactory()).create(
            self._gradient_type, types.TensorType(np.float32)
        )
        self._specs = core.specs_of(training.model.initial_weights.trainable)

    def plain(self) -> parts.ClientWorkProcess:
        """Its state is `(the optimizer's, the aggregator's)`."""

        def step(state: Any, weights: Any, data: Any) -> tuple[Any, Any, Any]:
            state, result, measurements = self._step(state, weights, data)
            return operators.federated_zip(state), result, measurements

        return self._process(lambda: self._start(lambda state: state), step)

    def scheduled(self, learning_rate_fn: Callable[[Any], Any]) -> parts.ClientWorkProcess:
        """Its state is `(the round, the state of plain work)`, which holds that round's rate."""
        schedule = as_tensor_schedule(learning_rate_fn)

        def start() -> Any:
            first = self._start(lambda state: self._with_rate(state, schedule(0)))
            return operators.federated_value(0, SERVER), first

        def advance(number: tf.Tensor, state: Any) -> tuple[tf.Tensor, Any]:
            return number + 1, self._with_rate(state, schedule(number + 1))

        def step(state: Any, weights: Any, data: Any) -> tuple[Any, Any, Any]:
            (shared, aggregator), result, measurements = self._step(state[1], weights, data)
            computation = tensorflow_computation(advance, np.int32, shared.type_signature.member)
            number, shared = operators.federated_map(computation, (state[0], shared))
            return operators.federated_zip((number, (shared, aggregator))), result, measurements

        return self._process(start, step)

    def _process(self, start: Callable[[], Any], step: Any) -> parts.ClientWorkProcess:
        return parts.build_client_work(
            lambda: operators.federated_zip(start()),
            step,
            self.training.model.weights_type,
            self.training.loop.data_type,
        )

    def _start(self, adjust: Callable[[Any], Any]) -> tuple[Any, Any]:
        first = tensorflow_computation(lambda: adjust(self._optimizer.initialize(self._specs)))
        return operators.federated_eval(first, SERVER), self.aggregation.initialize()

    def _step(self, state: Any, weights: Any, data: Any) -> tuple[Any, Any, Any]:
        shared, aggregator = state
        shared_type, training = shared.type_signature.member, self.training
        update = tensorflow_computation(
            self._client_update, shared_type, training.model.weights_type, training.loop.data_type
        )
        outputs: Any = operators.federated_map(
            update, (operators.federated_broadcast(shared), weights, data)
        )
        result, metrics, rejected, gradient = outputs
        measurements = training.measurements(metrics, rejected)
        if self.sends_gradients:
            mean = self.aggregation.next(aggregator, gradient, result.update_weight)
            advance = tensorflow_computation(self._advanced, shared_type, self._gradient_type)
            shared, aggregator = operators.federated_map(advance, (shared, mean.result)), mean.state
            if self._is_measured:
                measurements["full_gradient_aggregator"] = mean.measurements
        return (shared, aggregator), result, operators.federated_zip(measurements)

    def _client_update(self, state: Any, weights: ModelWeights, dataset: Any) -> Any:
        loop = self.training.loop

        def step(trainable: Any, memory: Any, gradients: Any, _: tf.Tensor) -> tuple[Any, Any]:
            trainable = self._next(state, trainable, gradients)[1]
            return loop.constrained(trainable), memory

        gradient = ()
        if self.sends_gradients:
            with loop.undone():
                gradient = mean_gradient(loop, weights, dataset)[0]
        outcome = loop.run(weights, dataset, step)
        update = tf.nest.map_structure(tf.subtract, weights.trainable, outcome.weights.trainable)
        result, metrics, rejected = self.training.client_result(update, weights, outcome, gradient)
        return result, metrics, rejected, finite.zeros_unless(tf.equal(rejected, 0), gradient)

    def _advanced(self, state: Any, gradient: Any) -> Any:
        """The mean of no examples is NaN, which would stay in the state for ever."""
        zeros = tf.nest.map_structure(tf.zeros_like, gradient)
        is_finite = finite.all_finite(gradient)
        return tf.nest.map_structure(
            lambda old, new: old if old is new else finite.select(is_finite, new, old),
            state,
            self._next(state, zeros, gradient)[0],
            check_types=False,
        )

    def _next(self, state: Any, weights: Any, gradients: Any) -> tuple[Any, Any]:
        copy = tf.nest.map_structure(lambda leaf: leaf, state)  # An optimizer may write into it.
        return callbacks.call(self._optimizer.next, copy, weights, gradients)

    def _with_rate(self, state: Any, rate: tf.Tensor) -> Any:
        hparams = self._optimizer.get_hparams(state)
        if LEARNING_RATE_KEY in hparams:
            return self._optimizer.set_hparams(state, _replaced(hparams, rate))
        if isinstance(state, Mapping) and LEARNING_RATE_KEY in state:
            return _replaced(state, rate)
        raise ValueError(
            f"`base_optimizer` has no {LEARNING_RATE_KEY!r} among its hyperparameters or in its "
            "state, so `learning_rate_fn` would have no effect. If it has a schedule of its own, "
            "give it to `build_weighted_mime_lite`."
        )


def _replaced(fields: Any, rate: tf.Tensor) -> Any:
    dtype = tf.convert_to_tensor(fields[LEARNING_RATE_KEY]).dtype
    rate = tf.cast(rate, dtype) if dtype.is_floating else rate
    return type(fields)({**fields, LEARNING_RATE_KEY: rate})
