"""Client work that trains locally and sends the weights it started with, less those it reached."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.language.computation import Computation
from tfbackend.language.placements import SERVER
from tfbackend.learning import callbacks
from tfbackend.learning.models import conversion, core
from tfbackend.learning.models.client_loop import ClientLoop, Outcome
from tfbackend.learning.models.functional import FunctionalModel
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.options import ClientWeighting, LoopImplementation
from tfbackend.learning.templates import parts
from tfbackend.learning.templates.training import Training
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation


class ModelDeltaWork(parts.ClientWorkProcess):
    """Client work whose updates are shaped like the trainable weights.

    Attributes:
        training: The model, with its statistics.
        with_statistics: Returns the same work, with updates that also move the statistics.
    """

    def __init__(
        self, training: Training, build: Callable[[Training], parts.ClientWorkProcess]
    ) -> None:
        process = build(training.without_statistics())
        super().__init__(
            process.initialize,
            process.next,
            get_hparams_fn=process.get_hparams,
            set_hparams_fn=process.set_hparams,
        )
        self.training = training
        self.with_statistics = lambda: build(training)


def build_model_delta_client_work(
    model_fn: Any,
    optimizer: Optimizer,
    client_weighting: ClientWeighting,
    metrics_aggregator: Callable[..., Computation] | None = None,
    *,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> parts.ClientWorkProcess:
    """FedAvg's client work, for `compose_learning_process`.

    An update is shaped like the trainable weights. `compose_learning_process` averages the moving
    statistics beside it. The state holds the optimizer's hyperparameters. The arguments are as for
    `build_weighted_fed_avg`.
    """
    check_optimizer(optimizer, "optimizer")
    training = Training(conversion.core_of(model_fn), client_weighting, metrics_aggregator)
    return ModelDeltaWork(training, lambda each: delta_work(each, optimizer, model_fn))


def build_functional_model_delta_client_work(
    *,
    model: FunctionalModel,
    optimizer: Optimizer,
    client_weighting: ClientWeighting,
    metrics_aggregator: Callable[..., Computation] | None = None,
    loop_implementation: LoopImplementation = LoopImplementation.DATASET_REDUCE,
) -> parts.ClientWorkProcess:
    """`build_model_delta_client_work` for a `FunctionalModel`. It has no state."""
    if not isinstance(model, FunctionalModel):
        raise TypeError(f"`model` must be a FunctionalModel; got {type(model).__name__}.")
    return build_model_delta_client_work(model, optimizer, client_weighting, metrics_aggregator)


def delta_work(training: Training, optimizer: Optimizer, model_fn: Any) -> parts.ClientWorkProcess:
    """As in TFF, the state holds the hyperparameters unless the model is a `FunctionalModel`."""
    if isinstance(model_fn, FunctionalModel):
        return training.client_work(
            lambda _, weights, dataset: descend(training.loop, optimizer, weights, dataset)
        )

    @tensorflow_computation
    def first_hparams() -> Any:
        specs = core.specs_of(training.model.initial_weights.trainable)
        return optimizer.get_hparams(optimizer.initialize(specs))

    hparams_type = first_hparams.type_signature.result
    return training.client_work(
        lambda hparams, weights, data: descend(training.loop, optimizer, weights, data, hparams),
        start=lambda: operators.federated_eval(first_hparams, SERVER),
        get_hparams_fn=federated_computation(lambda state: state, hparams_type),
        set_hparams_fn=federated_computation(
            lambda state, hparams: hparams, hparams_type, hparams_type
        ),
    )


def descend(
    loop: ClientLoop,
    optimizer: Optimizer,
    weights: ModelWeights,
    dataset: Any,
    hparams: Any = None,
    pull: float = 0.0,
) -> tuple[Any, Outcome]:
    """One optimizer step for each batch, from a fresh optimizer state.

    Each gradient gains `pull` times the way that its weight has come from the start.
    """
    state = optimizer.initialize(core.specs_of(weights.trainable))
    if hparams is not None:
        state = optimizer.set_hparams(state, hparams)

    def pulled_back(gradient: Any, weight: tf.Tensor, start: tf.Tensor) -> Any:
        if gradient is None:
            return None
        return tf.convert_to_tensor(gradient) + pull * (weight - start)

    def step(trainable: Any, state: Any, gradients: Any, _: tf.Tensor) -> tuple[Any, Any]:
        if pull:
            gradients = tf.nest.map_structure(pulled_back, gradients, trainable, weights.trainable)
        state, trainable = callbacks.call(optimizer.next, state, trainable, gradients)
        return loop.constrained(trainable), state

    outcome = loop.run(weights, dataset, step, state)
    return tf.nest.map_structure(tf.subtract, weights.trainable, outcome.weights.trainable), outcome
