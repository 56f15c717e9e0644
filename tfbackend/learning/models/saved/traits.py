"""What the algorithms know of a model beyond its functions, so that a loaded one trains alike."""

import dataclasses
from typing import Any

import keras
import tensorflow as tf

from tfbackend.learning.models import batches, core
from tfbackend.learning.models.saved.archive import Reader, Writer
from tfbackend.learning.models.variable import VariableModel
from tfbackend.learning.models.variable_core import VariableCore
from tfbackend.learning.weight_tree import Node
from tfbackend.tracing.tensorflow import tensorflow_computation


@dataclasses.dataclass(frozen=True)
class Traits:
    """The attributes and the answers of a `ModelCore`. The fields are the keys of stored JSON.

    Attributes:
        constrained: The positions of the trainable leaves whose constraint is a stored graph.
        non_negative: Those whose constraint is `NonNeg`, which the server tells from others.
        why_not_summable: What `check_summable` raised.
    """

    scales_loss: bool
    resets_metrics: bool
    needs_batch_size: bool
    non_trainable_names: list[str]
    constrained: list[int]
    non_negative: list[int]
    why_not_summable: str | None
    keras_config: str | None
    keras_weight_order: list[int]
    weight_tree: dict[str, Any] | None


def write(writer: Writer, model: core.ModelCore) -> None:
    weights = tf.nest.flatten(core.specs_of(model.initial_weights.trainable))
    non_negative = [
        i for i, fn in model.constraints.items() if type(fn) is keras.constraints.NonNeg
    ]
    constrained = [i for i in model.constraints if i not in non_negative]
    for i in constrained:
        writer.add_computation(f"constraint_{i}", _traced(model.constraints[i], weights[i]))
    why_not_summable = None
    try:
        model.check_summable()
    except ValueError as error:
        why_not_summable = str(error)
    (config, order), tree = model.keras_architecture(), model.weight_tree()
    traits = Traits(
        scales_loss=model.scales_loss,
        resets_metrics=model.resets_metrics,
        needs_batch_size=model.needs_batch_size,
        non_trainable_names=list(model.non_trainable_names),
        constrained=constrained,
        non_negative=non_negative,
        why_not_summable=why_not_summable,
        keras_config=config,
        keras_weight_order=list(order),
        weight_tree=None if tree is None else dataclasses.asdict(tree),
    )
    writer.notes["traits"] = vars(traits)


class LoadedCore(VariableCore):
    """A loaded model's functions, with the traits of the model that was saved."""

    def __init__(self, model: VariableModel, reader: Reader) -> None:
        self._traits = traits = Traits(**reader.notes["traits"])
        self.resets_metrics = traits.resets_metrics
        if traits.resets_metrics:
            model.reset_metrics()
        super().__init__(model, traits.scales_loss)
        self.needs_batch_size = traits.needs_batch_size
        self.non_trainable_names = traits.non_trainable_names
        self.constraints = {i: reader.computation(f"constraint_{i}") for i in traits.constrained}
        self.constraints |= dict.fromkeys(traits.non_negative, keras.constraints.NonNeg())

    def check_summable(self) -> None:
        if self._traits.why_not_summable:
            raise ValueError(self._traits.why_not_summable)

    def keras_architecture(self) -> tuple[str | None, tuple[int, ...]]:
        return self._traits.keras_config, tuple(self._traits.keras_weight_order)

    def weight_tree(self) -> Node | None:
        return None if self._traits.weight_tree is None else _node(self._traits.weight_tree)


def _traced(constraint: Any, weight: tf.TensorSpec) -> Any:
    return tensorflow_computation(lambda value: constraint(value), batches.as_type(weight))


def _node(fields: dict[str, Any]) -> Node:
    sequences: dict[str, Any] = {k: tuple(v) for k, v in fields.items() if isinstance(v, list)}
    sequences["parts"] = tuple(map(_node, fields["parts"]))
    return Node(**fields | sequences)
