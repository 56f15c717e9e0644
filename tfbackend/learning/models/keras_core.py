"""The functional form of a Keras 3 model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs.private import auto_control_deps_utils
from tfbackend.learning.metrics.keras_metrics import FunctionalMetrics
from tfbackend.learning.models import batches, core, keras_forward, keras_loss
from tfbackend.learning.models.keras_task import KerasTask
from tfbackend.learning.models.variable import BatchOutput
from tfbackend.learning.models.weights import ModelWeights, snapshot
from tfbackend.learning.weight_tree import Node


class _Forward(NamedTuple):
    """`written` has the new value of each weight that changed, the trainable ones first."""

    predictions: Any
    penalties: list[tf.Tensor]
    written: dict[int, tf.Tensor]


class KerasCore(core.ModelCore):
    """A built Keras model, whose own variables are read once and never written.

    Args:
        task: The model, with its loss.
        metrics: The functions that keep the task's metrics, whose state is the local state.
        container: What holds each of the two kinds of weights: list or tuple.
        with_variables: Returns the form for a model that reaches its variables directly.
    """

    def __init__(
        self,
        task: KerasTask,
        metrics: FunctionalMetrics,
        container: type,
        with_variables: Callable[[], core.ModelCore] | None = None,
    ) -> None:
        self._with_variables = with_variables
        self._task = task
        self._metrics = metrics
        non_trainable = task.model.non_trainable_weights
        self._weights = [*task.model.trainable_weights, *non_trainable]
        self._needs_variables = False
        self.input_spec = task.input_spec
        self.metric_finalizers = metrics.finalize
        arrays = snapshot(ModelWeights.from_model(task.model))
        self.initial_weights = ModelWeights(*map(container, arrays))
        self.constraints = task.constraints
        self.needs_batch_size = task.is_stateful
        self.scales_loss = task.scales_loss
        self.resets_metrics = True
        self.non_trainable_names = [weight.path for weight in non_trainable]

    def initial_local(self) -> Any:
        return self._metrics.initialize()

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        parts = batches.split_batch(batch)
        held = self._stand_ins(weights)
        count = len(weights.trainable)
        with core.Tape(self.scales_loss) as tape:
            if training:
                tape.watch([weight for weight in held[:count] if weight.dtype.is_floating])
            forward = self._forward(held, parts.x, seeds, training)
            loss = self._task.loss(parts, forward.predictions)
            objective = keras_loss.added(loss.minimised, forward.penalties)
        gradients = tape.gradients(objective, held[:count]) if training else ()
        size = batches.batch_size(forward.predictions)
        output = BatchOutput(loss.reported, forward.predictions, size)
        measures = self._task.measures
        return core.BatchResult(
            tf.nest.pack_sequence_as(weights.trainable, gradients) if training else (),
            {i - count: value for i, value in forward.written.items() if i >= count},
            self._metrics.updated(local, lambda metric: measures.updates(metric, parts, output)),
            size,
            {i: value for i, value in forward.written.items() if i < count},
            loss.reported,
        )

    def predict(self, weights: Any, x: Any, training: bool = False) -> Any:
        """Takes any pair of lists as the weights, and drops whatever the model writes."""
        pairs = zip(self._weights, self._stand_ins(weights), strict=True)
        with keras_forward.WeightScope(pairs, core.Seeds(), keeps_state=False):
            return keras_forward.call(self._task.model, x, training)

    def stand_by(self, traced: Any) -> core.ModelCore | None:
        """A loss that reads a weight, for one, would see its initial value for ever."""
        captured = set(map(id, traced.captured_inputs))
        missed = [weight.path for weight in self._weights if id(weight.value.handle) in captured]
        if not missed:
            return None
        if self._with_variables is None:
            raise ValueError(
                f"A loss, a metric or a layer reads the variables of {missed} directly, so the "
                "model cannot run without variables. Use `from_keras_model`."
            )
        return self._with_variables()

    def check_summable(self) -> None:
        self._task.measures.check_summable()

    def keras_architecture(self) -> tuple[str | None, tuple[int, ...]]:
        return self._task.architecture()

    def weight_tree(self) -> Node | None:
        return self._task.weight_tree()

    def _stand_ins(self, weights: Any) -> list[Any]:
        tensors = core.as_tensors([weight for kind in weights for weight in kind])
        return list(map(core.local_variable, tensors)) if self._needs_variables else tensors

    def _forward(self, held: list[Any], x: Any, seeds: core.Seeds, training: bool) -> _Forward:
        """Tensors are quicker to trace, so they stand in until the model shows that they cannot."""
        model = self._task.model
        scope = keras_forward.WeightScope(zip(self._weights, held, strict=True), seeds, True)
        before = [scope.get_current_value(weight) for weight in self._weights]
        try:
            with scope:
                predictions = keras_forward.call(model, x, training)
                penalties = core.as_tensors(model.losses)
        except Exception as error:
            # A tensor lacks the methods of a variable, such as `scatter_add`.
            scope.needs_variables |= isinstance(error, AttributeError)
            if self._needs_variables or not scope.needs_variables:
                raise
        if self._needs_variables:
            written = {i: each.read_value() for i, each in enumerate(held) if _is_written(each)}
            return _Forward(predictions, penalties, written)
        if scope.needs_variables:
            self._needs_variables = True
            raise core.Retrace("The model needs variables in place of its weights.")
        after = enumerate(map(scope.get_current_value, self._weights))
        return _Forward(predictions, penalties, {i: v for i, v in after if v is not before[i]})


def _is_written(variable: tf.Variable) -> bool:
    """Whether an op of the graph, beside the one that fills the variable, may write it."""
    writes = [
        op
        for op in variable.handle.consumers()
        if variable.handle in auto_control_deps_utils.get_read_write_resource_inputs(op)[1]
    ]
    return len(writes) > 1
