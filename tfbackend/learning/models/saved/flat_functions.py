"""A function as TFF stores one: it returns a flat list, and its result's type lies beside it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types
from tfbackend.learning.models import batches, core
from tfbackend.learning.models.saved import layouts
from tfbackend.learning.models.saved.archive import Reader


class Flattened:
    """A user's function, traced once. It is called with `specs`' containers, and gets its own.

    Args:
        fn: The function.
        parameter_types: The type of each argument.
        is_record: Whether the result's fields go in their own order, as a `BatchOutput`'s do.
            Those of any other mapping are sorted.
    """

    def __init__(
        self, fn: Callable[..., Any], *parameter_types: types.Type, is_record: bool = False
    ) -> None:
        def flat(*arguments: Any) -> list[tf.Tensor]:
            result = fn(*map(layouts.repacked, arguments, parameter_types))
            result = tf.nest.map_structure(_as_tensor, result)
            self.result_type = layouts.type_of(result)
            result = layouts.repacked(result, layouts.plain(self.result_type))
            parts = list(result.values()) if is_record else result
            return tf.nest.flatten(parts, expand_composites=True)

        self.specs = [layouts.plain_specs(each) for each in parameter_types]
        self.call = core.trace(flat, *self.specs)


def restored(
    reader: Reader, name: str, type_name: str | None = None, is_record: bool = False
) -> Callable[..., Any]:
    """The stored function `name`. It takes any containers, and gives its result their own."""
    function = getattr(reader.module, name)
    result_specs = specs.type_to_tf_tensor_specs(reader.type(type_name or f"{name}_type_spec"))
    positional, named = function.structured_input_signature
    signature = [*positional, *named.values()]

    @tf.autograph.experimental.do_not_convert
    def call(*arguments: Any) -> Any:
        flat = function(*map(_fitted, arguments, signature))
        parts = list(result_specs.values()) if is_record else result_specs
        result = tf.nest.pack_sequence_as(parts, tf.nest.flatten(flat), expand_composites=True)
        return dict(zip(result_specs, result, strict=True)) if is_record else result

    return call


def _fitted(argument: Any, spec: Any) -> Any:
    if spec is None or isinstance(spec, bool):  # The function was traced for this one value.
        return argument
    return layouts.repacked(argument, batches.as_type(spec))


def _as_tensor(value: Any) -> Any:
    is_composite = isinstance(value, tf.SparseTensor | tf.RaggedTensor)
    return value if is_composite else tf.convert_to_tensor(value)
