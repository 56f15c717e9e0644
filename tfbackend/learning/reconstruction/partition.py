"""A model's variables in four groups: global or local, and trainable or not."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfbackend.graphs import keras_seeds
from tfbackend.learning.models.weights import tf_variable


class Partition(NamedTuple):
    """Four flat lists: of variables, or of their positions among a model's weights."""

    global_trainable: list[Any]
    global_non_trainable: list[Any]
    local_trainable: list[Any]
    local_non_trainable: list[Any]

    @classmethod
    def of(cls, *groups: Iterable[Any]) -> "Partition":
        """Takes TensorFlow's variables or Keras's. Raises ValueError if two groups share one."""
        homes: dict[Any, str] = {}
        partition = cls([], [], [], [])
        for name, given, group in zip(cls._fields, groups, partition, strict=True):
            for each in tf.nest.flatten(given if tf.nest.is_nested(given) else list(given)):
                variable = tf_variable(each)
                if not isinstance(variable, tf.Variable):
                    raise TypeError(f"`{name}_variables` must hold variables; got {each!r}.")
                # Keras lists dropout's seeds among a layer's variables. They are no weights.
                if keras_seeds.VARIABLE_NAME in variable.name or homes.get(variable.ref()) == name:
                    continue
                if (home := homes.setdefault(variable.ref(), name)) != name:
                    raise ValueError(
                        f"The variable {_name(each)!r} is among both the {home}_variables and the "
                        f"{name}_variables. Each must be in one group alone."
                    )
                group.append(variable)
        return partition

    def check_covers(self, model: keras.Model) -> None:
        """Raises ValueError unless the groups hold exactly the model's weights."""
        listed = {variable.ref(): variable for group in self for variable in group}
        own = {weight.value.ref(): weight for weight in model.weights}
        if missing := [_name(weight) for ref, weight in own.items() if ref not in listed]:
            raise ValueError(
                f"The weights {missing} are neither global nor local. Put each of the model's "
                "layers, or variables, in one of the groups."
            )
        if foreign := [_name(variable) for ref, variable in listed.items() if ref not in own]:
            raise ValueError(f"The variables {foreign} are not among `keras_model`'s weights.")

    def positions_in(self, variables: Any) -> "Partition":
        """Each variable's place among the leaves of a structure."""
        places = {variable.ref(): i for i, variable in enumerate(tf.nest.flatten(variables))}
        return Partition(*([places[variable.ref()] for variable in group] for group in self))


def _name(variable: Any) -> str:
    return getattr(variable, "path", variable.name)
