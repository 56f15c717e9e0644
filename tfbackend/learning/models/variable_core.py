"""The functional form of any `VariableModel`.

The model is built once, eagerly. Each of its methods is traced against those variables, and the
trace is then called with fresh variables in their place, which hold the values passed in.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.graphs import keras_seeds
from tfbackend.graphs.private import auto_control_deps_utils
from tfbackend.learning import keras_tree
from tfbackend.learning.models import batches, core
from tfbackend.learning.models.variable import VariableModel
from tfbackend.learning.models.weights import ModelWeights, snapshot, tf_variable
from tfbackend.learning.weight_tree import Node


class VariableCore(core.ModelCore):
    """A `VariableModel` whose local state is the list of its other variables' values."""

    def __init__(self, model: VariableModel, scales_loss: bool = False) -> None:
        self._model = model
        self.scales_loss = scales_loss
        self._weights = ModelWeights.from_model(model)
        self.initial_weights = snapshot(self._weights)
        self.input_spec = model.input_spec
        self.metric_finalizers = model.metric_finalizers()
        self.constraints = {
            position: variable.constraint
            for position, variable in enumerate(tf.nest.flatten(model.trainable_variables))
            if getattr(variable, "constraint", None) is not None
        }
        self.non_trainable_names = [v.name for v in tf.nest.flatten(self._weights.non_trainable)]
        batch = batches.as_specs(model.input_spec)
        self._evaluate = Method(self._evaluation_pass, batch)
        self._why_untrainable: Exception | None = None
        try:
            self._train = Method(self._training_pass, batch)
        except Exception as error:  # The model may be meant for evaluation alone.
            self._train, self._why_untrainable = self._evaluate, error
        self._report = Method(model.report_local_unfinalized_metrics)

        # A variable that the model uses but does not list is local too.
        weights = {variable.ref() for variable in tf.nest.flatten(self._weights)}
        listed = map(tf_variable, tf.nest.flatten(model.local_variables))
        used = (*listed, *self._train.variables, *self._evaluate.variables, *self._report.variables)
        others = [ref.deref() for ref in dict.fromkeys(v.ref() for v in used) if ref not in weights]
        self._local = [variable for variable in others if not _is_seed(variable)]
        self._initial_local = [variable.numpy() for variable in self._local]

    def initial_local(self) -> list[tf.Tensor]:
        return core.as_tensors(self._initial_local)

    def run(
        self, weights: ModelWeights, local: Any, batch: Any, seeds: core.Seeds, training: bool
    ) -> core.BatchResult:
        if training and self._why_untrainable is not None:
            raise self._why_untrainable
        method = self._train if training else self._evaluate
        (gradients, num_examples), written = method(self._values(weights, local), seeds, batch)
        rewritten, changed = (
            {
                position: written[variable.ref()]
                for position, variable in enumerate(tf.nest.flatten(variables))
                if variable.ref() in written and not _is_seed(variable)
            }
            for variables in self._weights
        )
        local = [written.get(v.ref(), value) for v, value in zip(self._local, local, strict=True)]
        return core.BatchResult(gradients, changed, local, num_examples, rewritten)

    def predict(self, weights: ModelWeights, x: Any) -> Any:
        x_spec = batches.features(batches.as_specs(self.input_spec))
        method = Method(lambda x: self._model.predict_on_batch(x, training=False), x_spec)
        return method(self._values(weights, self.initial_local()), core.Seeds(), x)[0]

    def report(self, weights: ModelWeights, local: Any) -> Any:
        return self._report(self._values(weights, local), core.Seeds())[0]

    def weight_tree(self) -> Node | None:
        variables = [self._model.trainable_variables, self._model.non_trainable_variables]
        return keras_tree.of_variables(
            [getattr(each, "path", each.name) for each in tf.nest.flatten(variables)]
        )

    def _values(self, weights: ModelWeights, local: list[tf.Tensor]) -> dict[Any, tf.Tensor]:
        variables = [*tf.nest.flatten(self._weights), *self._local]
        values = [*tf.nest.flatten(weights), *local]
        return {variable.ref(): value for variable, value in zip(variables, values, strict=True)}

    def _training_pass(self, batch: Any) -> tuple[Any, tf.Tensor]:
        with core.Tape(self.scales_loss) as tape:
            tape.watch(self._weights.trainable)
            output = self._model.forward_pass(batch, training=True)
        if output.loss is None:
            raise ValueError("To be trained, a model's `forward_pass` must return a loss.")
        return tape.gradients(output.loss, self._weights.trainable), _count(output, batch)

    def _evaluation_pass(self, batch: Any) -> tuple[Any, tf.Tensor]:
        return (), _count(self._model.forward_pass(batch, training=False), batch)


class Method:
    """A traced function over variables, callable as a function of their values."""

    def __init__(self, fn: Callable[..., Any], *argument_specs: Any) -> None:
        self._function = core.trace(fn, *argument_specs)
        self._captures = list(self._function.captured_inputs)
        graph = self._function.graph
        first_capture = len(graph.inputs) - len(self._captures)
        read_only = auto_control_deps_utils.get_read_only_resource_input_indices_graph(graph)
        by_handle = {id(variable.handle): variable for variable in graph.variables}
        self._slots = {
            slot: by_handle[id(capture)]
            for slot, capture in enumerate(self._captures)
            if id(capture) in by_handle
        }
        self._written = [slot for slot in self._slots if first_capture + slot not in read_only]
        self.variables = list(self._slots.values())

    def __call__(
        self, values: dict[Any, tf.Tensor], seeds: core.Seeds, *arguments: Any
    ) -> tuple[Any, dict[Any, tf.Tensor]]:
        """Returns the result, and the new value of each variable that may have been written."""
        stand_ins = {}
        for slot, variable in self._slots.items():
            value = seeds.take() if _is_seed(variable) else values.get(variable.ref(), variable)
            stand_ins[slot] = core.local_variable(value)
        captures = list(self._captures)
        for slot, stand_in in stand_ins.items():
            captures[slot] = stand_in.handle
        self._function.set_external_captures(captures)
        try:
            result = self._function(*arguments)
        finally:
            self._function.set_external_captures(self._captures)
        written = {self._slots[slot].ref(): stand_ins[slot].read_value() for slot in self._written}
        return result, written


def _is_seed(variable: tf.Variable) -> bool:
    return keras_seeds.VARIABLE_NAME in variable.name


def _count(output: Any, batch: Any) -> tf.Tensor:
    if output.num_examples is not None:
        return tf.convert_to_tensor(output.num_examples)
    return batches.batch_size(batch if output.predictions is None else output.predictions)
