"""What all client work that trains a model shares: weighting, rejection and metrics."""

import collections
import copy
import inspect
import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.language import intrinsics, walks
from tfbackend.language.computation import Computation
from tfbackend.learning import finite
from tfbackend.learning.metrics.aggregators import secure_sum_then_finalize, sum_then_finalize
from tfbackend.learning.models.client_loop import ClientLoop, Outcome
from tfbackend.learning.models.core import ModelCore
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.options import ClientWeighting
from tfbackend.learning.templates import parts
from tfbackend.learning.templates.statistics import Statistics
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation

# TensorFlow code: (settings, weights, dataset) -> (the trainable weights' update, the outcome)
LocalUpdate = Callable[[Any, ModelWeights, Any], tuple[Any, Outcome]]


class Training:
    """A model with the choices about how its clients' results count.

    Args:
        model: The model.
        weighting: What a client's update weighs.
        metrics_aggregator: As for `build_weighted_fed_avg`.
    """

    def __init__(
        self,
        model: ModelCore,
        weighting: ClientWeighting,
        metrics_aggregator: Callable[..., Computation] | None,
    ) -> None:
        if not isinstance(weighting, ClientWeighting):
            raise TypeError(f"`client_weighting` must be a ClientWeighting; got {weighting!r}.")
        if not tf.nest.flatten(model.initial_weights.trainable):
            raise ValueError("The model has no trainable weights. Is it built, and not all frozen?")
        self.loop = ClientLoop(model, training=True)
        self.model = self.loop.model
        self.statistics = Statistics(tuple(self.loop.statistics), model.variances)
        self._weighting = weighting
        self._metrics_aggregator = metrics_aggregator or sum_then_finalize
        if self._metrics_aggregator in (sum_then_finalize, secure_sum_then_finalize):
            model.check_summable()
        if self.loop.counters:
            names = [model.non_trainable_names[position] for position in self.loop.counters]
            warnings.warn(
                f"Training writes {names}, which are not floats and so have no mean. They start "
                "from the server's value in each round. To keep their changes, make them floats.",
                stacklevel=3,
            )

    def without_statistics(self) -> "Training":
        """A copy whose updates are shaped like the trainable weights."""
        plain = copy.copy(self)
        plain.statistics = Statistics()
        return plain

    def run(
        self, local_update: LocalUpdate, settings: Any, weights: Any, data: Any
    ) -> tuple[Any, collections.OrderedDict[str, Any]]:
        """In a federated computation: returns the `ClientResult`s and the unzipped measurements.

        `settings` is a value at the server that each client's `local_update` is given.
        """

        @tensorflow_computation(
            settings.type_signature.member, self.model.weights_type, self.loop.data_type
        )
        def client_update(settings: Any, weights: ModelWeights, dataset: Any) -> Any:
            update, outcome = local_update(settings, weights, dataset)
            return self.client_result(update, weights, outcome)

        outputs: Any = operators.federated_map(
            client_update, (operators.federated_broadcast(settings), weights, data)
        )
        result, metrics, rejected = outputs
        return result, self.measurements(metrics, rejected)

    def client_result(
        self, update: Any, weights: ModelWeights, outcome: Outcome, also_sent: Any = ()
    ) -> tuple[parts.ClientResult, Any, tf.Tensor]:
        """In TensorFlow code: a client's result, its metrics, and 1 if it is rejected or else 0.

        It is rejected unless its update, and whatever is `also_sent`, is finite.
        """
        update = self.statistics.join(update, weights, outcome.weights)
        by_examples = self._weighting is ClientWeighting.NUM_EXAMPLES
        result = parts.ClientResult(update, outcome.num_examples if by_examples else 1.0)
        accepted = finite.all_finite((update, also_sent))
        result, metrics = finite.zeros_unless(accepted, (result, outcome.metrics))
        return result, metrics, tf.cast(tf.logical_not(accepted), tf.int32)

    def measurements(self, metrics: Any, rejected: Any) -> collections.OrderedDict[str, Any]:
        """In a federated computation: aggregates the last two values of each `client_result`."""
        aggregator, finalizers = self._metrics_aggregator, self.model.metric_finalizers
        given = [metrics.type_signature.member] if _takes_type(aggregator) else []
        aggregate = aggregator(finalizers, *given)
        traced = federated_computation(lambda totals: aggregate(totals), metrics.type_signature)
        return collections.OrderedDict(
            train=traced(metrics),
            rejected_clients=(
                operators.federated_secure_sum(rejected, 1)
                if _is_secure(traced)
                else operators.federated_sum(rejected)
            ),
        )

    def client_work(
        self,
        local_update: LocalUpdate,
        start: Callable[[], Any] = parts.nothing_at_server,
        **accessors: Computation,
    ) -> parts.ClientWorkProcess:
        """The process whose state, which rounds leave as it is, is the clients' settings."""

        def step(state: Any, weights: Any, data: Any) -> tuple[Any, Any, Any]:
            result, measurements = self.run(local_update, state, weights, data)
            return state, result, operators.federated_zip(measurements)

        return parts.build_client_work(
            start, step, self.model.weights_type, self.loop.data_type, **accessors
        )


def _takes_type(metrics_aggregator: Callable[..., Computation]) -> bool:
    """Whether its second parameter is for the type of the totals. In TFF it need have none."""
    return any(
        second.name == "local_unfinalized_metrics_type"
        or (second.default is second.empty and second.kind < second.VAR_POSITIONAL)
        for second in list(inspect.signature(metrics_aggregator).parameters.values())[1:2]
    )


def _is_secure(aggregate: Any) -> bool:
    """Whether a computation aggregates, and only securely."""
    return walks.aggregation_kinds(aggregate.to_building_block()) == {intrinsics.Channel.SECURE}
