"""SCAFFOLD (Karimireddy et al., 2020): FedAvg that corrects each client's drift."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.aggregators.tensors import widened
from tfbackend.language.computation import Computation
from tfbackend.learning import callbacks, finite
from tfbackend.learning.models import core
from tfbackend.learning.models.conversion import core_of
from tfbackend.learning.optimizers.base import Optimizer, check_optimizer
from tfbackend.learning.options import ClientWeighting
from tfbackend.learning.process import LearningProcess
from tfbackend.learning.templates import stateful
from tfbackend.learning.templates.training import Training


def build_scaffold(
    model_fn: Any,
    client_optimizer_fn: Optimizer,
    server_optimizer_fn: Optimizer | None = None,
    metrics_aggregator: Callable[..., Computation] | None = None,
) -> LearningProcess:
    """Each step follows the gradient, less the client's control, plus the mean of all controls.

    A client's control is the mean of its gradients in its last round (the paper's option II), and
    is its state. The mean is over the clients that have one, and a client's first round has no
    correction, so the population's size need not be known and may grow. Clients count equally.
    The arguments are `build_weighted_fed_avg`'s.
    """
    check_optimizer(client_optimizer_fn, "client_optimizer_fn")
    training = Training(core_of(model_fn), ClientWeighting.UNIFORM, metrics_aggregator)
    specs = core.specs_of(training.model.initial_weights.trainable)

    def no_control() -> Any:
        """A client's state counts its controls, 0 or 1. The server's is the sum of all clients'."""
        zeros = [widened(tf.zeros(spec.shape, spec.dtype)) for spec in tf.nest.flatten(specs)]
        return OrderedDict(count=tf.constant(0), control=tuple(zeros))

    def train(totals: Any, own: Any, weights: Any, dataset: Any) -> Any:
        def correction(total: tf.Tensor, control: tf.Tensor) -> tf.Tensor:
            share = tf.cast(own["count"] / tf.maximum(totals["count"], 1), total.dtype)
            return share * total - control

        corrections = list(map(correction, totals["control"], own["control"]))

        def step(trainable: Any, memory: Any, gradients: Any, _: tf.Tensor) -> tuple[Any, Any]:
            state, sums, steps = memory
            corrected, sums = tf.nest.flatten(gradients), list(sums)
            for n, gradient in enumerate(corrected):
                if gradient is not None:
                    wide = widened(tf.convert_to_tensor(gradient))
                    corrected[n] = tf.cast(wide + corrections[n], gradient.dtype)
                    sums[n] += wide
            gradients = tf.nest.pack_sequence_as(gradients, corrected)
            state, trainable = callbacks.call(client_optimizer_fn.next, state, trainable, gradients)
            return training.loop.constrained(trainable), (state, tuple(sums), steps + 1)

        start = client_optimizer_fn.initialize(specs), no_control()["control"], 0
        outcome = training.loop.run(weights, dataset, step, start)
        _, sums, steps = outcome.memory
        means = tuple(total / tf.cast(steps, total.dtype) for total in sums)
        new = OrderedDict(count=tf.constant(1), control=means)
        new = tf.nest.map_structure(lambda a, b: finite.select(steps > 0, a, b), new, own)
        return outcome, new, tf.nest.map_structure(tf.subtract, new, own)

    return stateful.build_training(training, train, no_control, no_control, server_optimizer_fn)
