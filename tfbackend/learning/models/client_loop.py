"""One client's loop over its batches: the only place where a model meets a dataset."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import keras_seeds
from tfbackend.language import leaves, types
from tfbackend.learning.models import batches, core
from tfbackend.learning.models.weights import ModelWeights

# (trainable, memory, gradients, num_examples) -> (trainable, memory)
Step = Callable[[Any, Any, Any, tf.Tensor], tuple[Any, Any]]


class Outcome(NamedTuple):
    """Where a client's loop ended. `memory` is whatever its step kept."""

    weights: ModelWeights
    memory: Any
    metrics: Any
    num_examples: tf.Tensor


class ClientLoop:
    """Traces a model's pass over one batch, once, and folds it over datasets.

    Attributes:
        model: The model, in the form that suits it.
        data_type: The type of one client's data.
        statistics: The positions of the non-trainable leaves that training moves and that can be
            averaged, such as BatchNorm's.
        counters: The positions of those that it moves and that cannot be: integers and booleans.
        rewritten: The positions of the trainable leaves that the pass itself writes.
        constraints: The model's constraints on the leaves that have a gradient.
    """

    def __init__(self, model: core.ModelCore, training: bool) -> None:
        self.data_type = types.SequenceType(batches.as_type(model.input_spec))
        self._trace(model, training)
        if other := model.stand_by(self._run_batch):
            self._trace(other, training)
        traced = self._run_batch.structured_outputs
        self._changed = sorted(traced.changed)
        self.statistics = [i for i in self._changed if traced.changed[i].dtype.is_floating]
        self.counters = [i for i in self._changed if i not in self.statistics]
        self.rewritten = sorted(traced.rewritten)
        gradients = enumerate(tf.nest.flatten(traced.gradients))
        trained = {position for position, gradient in gradients if gradient is not None}
        self.constraints = {i: each for i, each in model.constraints.items() if i in trained}

    def _trace(self, model: core.ModelCore, training: bool) -> None:
        self.model = model
        self._seeds_per_batch = 0

        def run_batch(weights: ModelWeights, local: Any, key: Any, batch: Any) -> core.BatchResult:
            seeds = core.Seeds(key)
            result = model.run(weights, local, batch, seeds, training)
            self._seeds_per_batch = seeds.taken
            new_local = tf.nest.map_structure(_shaped_like, local, result.local, check_types=False)
            pairs = zip(*map(tf.nest.flatten, (weights.trainable, result.gradients)), strict=False)
            shaped = [_shaped_like(w, g) if isinstance(g, tf.Tensor) else g for w, g in pairs]
            gradients = tf.nest.pack_sequence_as(result.gradients, shaped)
            return result._replace(local=new_local, gradients=gradients, loss=None)

        self._run_batch = core.trace(
            run_batch,
            core.specs_of(model.initial_weights),
            core.specs_of(model.initial_local()),
            tf.TensorSpec([2], tf.int64),
            batches.as_specs(model.input_spec),
        )

    def constrained(self, trainable: Any) -> Any:
        """The trainable weights as their constraints leave them, which is after each step."""
        weights = tf.nest.flatten(trainable)
        return _with_leaves(trainable, {i: fn(weights[i]) for i, fn in self.constraints.items()})

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Afterwards, variables that are no weights, such as a stateful RNN's, are as before."""
        held = self._run_batch.variables
        before = [
            (each, each.read_value()) for each in held if keras_seeds.VARIABLE_NAME not in each.name
        ]
        yield
        for variable, value in before:
            variable.assign(value)

    def run(
        self, weights: ModelWeights, dataset: Any, step: Step | None = None, memory: Any = ()
    ) -> Outcome:
        """Passes over each batch in turn and, if there is a `step`, gives it the gradients."""
        batch_type = batches.as_type(self.model.input_spec)
        fixed = tf.nest.flatten(weights.non_trainable)

        def with_changes(trainable: Any, changed: list[tf.Tensor]) -> ModelWeights:
            by_position = dict(zip(self._changed, changed, strict=True))
            return ModelWeights(trainable, _with_leaves(weights.non_trainable, by_position))

        def advance(state: Any, batch: Any) -> Any:
            trainable, memory, changed, local, keys, count = state
            key = keys[0] if keys else tf.zeros([2], tf.int64)
            # tf.data has turned the spec's lists into tuples.
            batch = leaves.pack_value(leaves.flatten_value(batch, batch_type), batch_type)
            result = self._run_batch(with_changes(trainable, changed), local, key, batch)
            trainable = _with_leaves(trainable, result.rewritten)
            if step is not None:
                trainable, memory = step(trainable, memory, result.gradients, result.num_examples)
            return (
                trainable,
                memory,
                [result.changed[position] for position in self._changed],
                result.local,
                [core.Seeds.advance(key, self._seeds_per_batch) for key in keys],
                count + tf.cast(result.num_examples, tf.float32),
            )

        local, dataset = self.model.begin(weights, dataset)
        start = (
            weights.trainable,
            memory,
            [fixed[position] for position in self._changed],
            local,
            [core.draw_key()] if self._seeds_per_batch else [],
            0.0,
        )
        trainable, memory, changed, local, _, count = _reduce(dataset, start, advance)
        final = with_changes(trainable, changed)
        return Outcome(final, memory, self.model.report(final, local), count)


def _with_leaves(structure: Any, by_position: Mapping[int, Any]) -> Any:
    flat = tf.nest.flatten(structure)
    for position, value in by_position.items():
        flat[position] = _shaped_like(flat[position], value)
    return tf.nest.pack_sequence_as(structure, flat)


def _shaped_like(before: tf.Tensor, after: Any) -> tf.Tensor:
    """Some updates lose the static shape, without which a value cannot be summed."""
    after = tf.convert_to_tensor(after)
    return after if after.shape == before.shape else tf.ensure_shape(after, before.shape)


def _reduce(dataset: Any, start: Any, advance: Callable[[Any, Any], Any]) -> Any:
    """`dataset.reduce` over any structure: by itself it would take a list for one tensor."""
    first = tuple(core.as_tensors(tf.nest.flatten(start)))

    @tf.autograph.experimental.do_not_convert
    def advance_flat(flat: tuple[tf.Tensor, ...], batch: Any) -> tuple[tf.Tensor, ...]:
        return tuple(tf.nest.flatten(advance(tf.nest.pack_sequence_as(start, flat), batch)))

    return tf.nest.pack_sequence_as(start, dataset.reduce(first, advance_flat))
