"""A function as TFF stores one: it returns a flat list, and its result's type lies beside it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import foreign_layouts, specs
from tfbackend.language import leaves, types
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
    result_type = reader.type(type_name or f"{name}_type_spec")
    result_specs = specs.type_to_tf_tensor_specs(result_type)
    order = None if reader.notes else _order_from_tff(function, result_type, is_record)
    positional, named = function.structured_input_signature
    signature = [*positional, *named.values()]

    @tf.autograph.experimental.do_not_convert
    def call(*arguments: Any) -> Any:
        flat = function(*map(_fitted, arguments, signature))
        if order is not None:
            by_leaf = dict(zip(order, tf.nest.flatten(flat), strict=True))
            return leaves.pack_value([by_leaf[leaf] for leaf in sorted(by_leaf)], result_type)
        parts = list(result_specs.values()) if is_record else result_specs
        result = tf.nest.pack_sequence_as(parts, tf.nest.flatten(flat), expand_composites=True)
        return dict(zip(result_specs, result, strict=True)) if is_record else result

    return call


def _order_from_tff(function: Any, result_type: Any, is_record: bool) -> list[int] | None:
    """The leaf that each output is. None if the containers make no difference.

    TFF's file does not say whether named fields were a dict's, which are sorted, or a named
    tuple's, which are not. Only the outputs' dtypes and shapes can tell.
    """
    fields = types.StructType(list(result_type)) if is_record else result_type
    if len(orders := foreign_layouts.orders_of(fields)) == 1:
        return None
    declared = list(map(specs.leaf_spec, leaves.leaf_types(result_type)))
    found = tf.nest.flatten(function.structured_outputs)
    fitting = [
        order
        for order in orders
        if all(declared[i].is_compatible_with(each) for i, each in zip(order, found, strict=True))
    ]
    if len(fitting) != 1:
        raise errors.InputError(
            f"TFF saved this model, which returns {types.brief(result_type)}. Those fields are not "
            "in alphabetical order, and the file does not show whether they were a dict's or a "
            "named tuple's, so they could be swapped. Put the predictions' fields in alphabetical "
            "order and save the model again, or save it with tfbackend."
        )
    return fitting[0]


def _fitted(argument: Any, spec: Any) -> Any:
    if spec is None or isinstance(spec, bool):  # The function was traced for this one value.
        return argument
    return layouts.repacked(argument, batches.as_type(spec))


def _as_tensor(value: Any) -> Any:
    is_composite = isinstance(value, tf.SparseTensor | tf.RaggedTensor)
    return value if is_composite else tf.convert_to_tensor(value)
