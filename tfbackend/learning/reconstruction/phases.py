"""A client's two phases, each as a model that trains some of the weights and holds the rest.

The algorithms see only `Reconstructed`, whose weights are the global ones. To them the local ones
are a part of the client's local state, which is not reported.
"""

from typing import Any

import tensorflow as tf

from tfbackend.learning import callbacks
from tfbackend.learning.models import core
from tfbackend.learning.models.client_loop import ClientLoop
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.optimizers import from_keras
from tfbackend.learning.reconstruction import splits
from tfbackend.learning.reconstruction.whole import Whole
from tfbackend.learning.templates.model_delta import descend
from tfbackend.learning.weight_tree import Node


class _Phase(core.ModelCore):
    """Shows a model's leaves at some positions as trainable, and at others as non-trainable."""

    can_predict = False

    def __init__(self, whole: core.ModelCore, trainable: list[int], others: list[int]) -> None:
        self._whole = whole
        self._trainable, self._others = trainable, others
        self.input_spec, self.metric_finalizers = whole.input_spec, whole.metric_finalizers
        self.constraints = _renumbered(whole.constraints, trainable)

    def predict(self, weights: ModelWeights, x: Any) -> Any:
        raise TypeError("The server does not have a client's local variables.")

    def stand_by(self, traced: Any) -> core.ModelCore | None:
        if (other := self._whole.stand_by(traced)) is None:
            return None
        self._whole = other
        return self

    def _joined(self, weights: ModelWeights, rest: dict[int, tf.Tensor]) -> ModelWeights:
        shown = zip(self._trainable + self._others, tf.nest.flatten(weights), strict=True)
        leaves = dict(shown) | rest
        return tf.nest.pack_sequence_as(
            self._whole.initial_weights, [leaves[i] for i in range(len(leaves))]
        )

    def _shown(self, result: core.BatchResult, writes: dict[int, tf.Tensor]) -> core.BatchResult:
        """The gradients of the weights that are held go unused, and so are never computed."""
        if gradients := tf.nest.flatten(result.gradients):
            own = [gradients[position] for position in self._trainable]
            gradients = tf.nest.pack_sequence_as(self.initial_weights.trainable, own)
        return result._replace(
            gradients=gradients,
            changed=_renumbered(writes, self._others),
            rewritten=_renumbered(writes, self._trainable),
        )

    def _writes(self, result: core.BatchResult) -> dict[int, tf.Tensor]:
        count = len(self._whole.initial_weights.trainable)
        return result.rewritten | {count + i: value for i, value in result.changed.items()}


class _Reconstruction(_Phase):
    """Trains the local weights. The global ones follow the local non-trainable ones, frozen."""

    def __init__(self, whole: Whole) -> None:
        at = whole.positions
        self._frozen = at.global_trainable + at.global_non_trainable
        super().__init__(whole.core, at.local_trainable, at.local_non_trainable + self._frozen)
        count = len(at.local_trainable)
        others = whole.first_locals[count:] + tf.nest.flatten(whole.first_globals)
        self.initial_weights = ModelWeights(whole.first_locals[:count], others)

    def initial_local(self) -> Any:
        return ()

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        joined = self._joined(weights, {})
        result = self._whole.run(joined, self._whole.initial_local(), batch, seeds, training)
        writes = {i: value for i, value in self._writes(result).items() if i not in self._frozen}
        return self._shown(result, writes)._replace(local=())


class Reconstructed(_Phase):
    """A model of the global weights, which begins each client by reconstructing the local ones.

    The arguments are `build_fed_recon`'s.
    """

    def __init__(
        self, model_fn: Any, loss_fn: Any, metrics_fn: Any, optimizer_fn: Any, split_fn: Any
    ) -> None:
        self._split_fn = splits.build(split_dataset=True) if split_fn is None else split_fn
        if not callable(self._split_fn):
            raise TypeError(f"`dataset_split_fn` must be a function; got {split_fn!r}.")
        self._parts = whole = Whole(model_fn, loss_fn, metrics_fn)
        at = whole.positions
        super().__init__(whole.core, at.global_trainable, at.global_non_trainable)
        self.initial_weights = whole.first_globals
        self._own = at.local_trainable + at.local_non_trainable
        names = [""] * len(whole.core.initial_weights.trainable)
        names += whole.core.non_trainable_names
        self.non_trainable_names = [names[position] for position in at.global_non_trainable]
        self._optimizer = from_keras.as_optimizer(
            optimizer_fn,
            "reconstruction_optimizer_fn",
            whole.first_locals[: len(at.local_trainable)],
        )
        self._loop = None
        if at.local_trainable:
            self._loop = ClientLoop(_Reconstruction(whole), training=True)

    def initial_local(self) -> Any:
        return self._whole.initial_local(), core.as_tensors(self._parts.first_locals)

    def begin(self, weights: ModelWeights, dataset: Any) -> tuple[Any, Any]:
        support, query = callbacks.call(lambda data: splits.apply(self._split_fn, data), dataset)
        metrics, own = self.initial_local()
        if self._loop is not None:
            count = len(self._parts.positions.local_trainable)
            start = ModelWeights(own[:count], own[count:] + tf.nest.flatten(weights))
            _, outcome = descend(self._loop, self._optimizer, start, support)
            own = tf.nest.flatten(outcome.weights)[: len(own)]
        return (metrics, own), query

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        metrics, own = local[0], dict(zip(self._own, local[1], strict=True))
        result = self._whole.run(self._joined(weights, own), metrics, batch, seeds, training)
        writes = self._writes(result)
        new_own = [writes.get(position, value) for position, value in own.items()]
        return self._shown(result, writes)._replace(local=(result.local, new_own))

    def report(self, weights: ModelWeights, local: Any) -> Any:
        own = dict(zip(self._own, local[1], strict=True))
        return self._whole.report(self._joined(weights, own), local[0])

    def check_summable(self) -> None:
        self._parts.measures.check_summable()

    def weight_tree(self) -> Node | None:
        return self._parts.weight_tree()


def _renumbered(by_position: Any, positions: list[int]) -> dict[int, Any]:
    return {i: by_position[each] for i, each in enumerate(positions) if each in by_position}
