"""The server's optimizer step."""

import collections
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types
from tfbackend.language.placements import SERVER
from tfbackend.learning import callbacks, finite, signatures
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.templates import parts
from tfbackend.learning.templates.constraints import Constraints
from tfbackend.learning.templates.statistics import Statistics
from tfbackend.tracing import operators
from tfbackend.tracing.tensorflow import tensorflow_computation

# (the optimizer's new state, the update) -> (whether to reject it, measurements)
Rejection = Callable[[Any, Any], tuple[Any, Any]]


def reject_non_finite_update(state: Any, update: Any) -> tuple[tf.Tensor, Any]:
    """Rejects an update that holds a NaN or an infinity, as the mean of no examples does."""
    rejected = tf.logical_not(finite.all_finite(update))
    return rejected, collections.OrderedDict(update_non_finite=tf.cast(rejected, tf.int32))


class OptimizerFinalizer(parts.FinalizerProcess):
    """A finalizer that remembers its arguments, so that it can be built again for a model."""

    def __init__(
        self, process: parts.FinalizerProcess, optimizer: Optimizer, should_reject: Rejection
    ) -> None:
        super().__init__(
            process.initialize,
            process.next,
            get_hparams_fn=process.get_hparams,
            set_hparams_fn=process.set_hparams,
        )
        self.optimizer = optimizer
        self.should_reject = should_reject


def build_apply_optimizer_finalizer(
    optimizer_fn: Optimizer,
    model_weights_type: types.Type,
    should_reject_update: Rejection = reject_non_finite_update,
) -> parts.FinalizerProcess:
    """Returns the finalizer that gives an optimizer the update as its gradient.

    Args:
        optimizer_fn: The server's optimizer. Its state and hyperparameters are the process's.
        model_weights_type: The type of a `ModelWeights`. An update is shaped like `trainable`.
        should_reject_update: Takes the optimizer's new state and the update, and returns a
            boolean and the measurements. A rejected update changes neither weights nor state.
    """
    check_optimizer(optimizer_fn, "optimizer_fn")
    if not signatures.has_fields(model_weights_type, ModelWeights._fields):
        raise TypeError(
            "`model_weights_type` must be the unplaced type of a ModelWeights, as "
            f"`weights_type_from_model` gives it; got {model_weights_type}."
        )
    process = build_optimizer_finalizer(
        optimizer_fn, model_weights_type, Statistics(), Constraints(), should_reject_update
    )
    return OptimizerFinalizer(process, optimizer_fn, should_reject_update)


def build_optimizer_finalizer(
    optimizer: Optimizer,
    weights_type: Any,
    statistics: Statistics,
    constraints: Constraints,
    should_reject: Rejection = reject_non_finite_update,
) -> parts.FinalizerProcess:
    """As `build_apply_optimizer_finalizer`, for a model's statistics and constraints too."""
    weights_type = types.StructWithPythonType(weights_type.items(), ModelWeights)
    update_type = statistics.update_type(weights_type)

    @tensorflow_computation
    def first_state() -> Any:
        return optimizer.initialize(specs.type_to_tf_tensor_specs(weights_type[0]))

    state_type = first_state.type_signature.result

    @tensorflow_computation(state_type, weights_type, update_type)
    def apply_update(state: Any, weights: ModelWeights, update: Any) -> Any:
        gradients, non_trainable = statistics.split(update, weights.non_trainable)
        new_state, trainable = callbacks.call(
            optimizer.next, _copy(state), weights.trainable, gradients
        )
        trainable = constraints.after_step(trainable, optimizer, state)
        rejected, measurements = callbacks.call(should_reject, new_state, update)

        def choose(before: tf.Tensor, after: Any) -> tf.Tensor:
            return before if before is after else finite.select(rejected, before, after)

        state, weights = tf.nest.map_structure(
            choose,
            (state, weights),
            (new_state, ModelWeights(trainable, non_trainable)),
            check_types=False,
        )
        return state, weights, measurements

    get_hparams = tensorflow_computation(lambda state: optimizer.get_hparams(state), state_type)
    set_hparams = tensorflow_computation(
        lambda state, hparams: optimizer.set_hparams(state, hparams),
        state_type,
        get_hparams.type_signature.result,
    )
    return parts.build_finalizer(
        lambda: operators.federated_eval(first_state, SERVER),
        lambda *arguments: operators.federated_map(apply_update, arguments),
        weights_type,
        update_type,
        get_hparams_fn=get_hparams,
        set_hparams_fn=set_hparams,
    )


def _copy(state: Any) -> Any:
    """A user's optimizer may write into the state that it is given."""
    return tf.nest.map_structure(lambda leaf: leaf, state)
