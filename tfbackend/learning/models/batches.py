"""The two parts of a batch, and its description."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types


def split_batch(batch: Any) -> tuple[Any, Any]:
    """Returns the features and the labels of a batch, or of the spec of one."""
    if isinstance(batch, Mapping):
        if "x" in batch and "y" in batch:
            return batch["x"], batch["y"]
    elif hasattr(batch, "x") and hasattr(batch, "y"):
        return batch.x, batch.y
    elif isinstance(batch, Sequence) and len(batch) == 2:
        return batch[0], batch[1]
    raise ValueError(
        "A batch, and so `input_spec`, must be a pair (features, labels) or a mapping with the "
        f"keys 'x' and 'y'; got {batch!r}."
    )


def batch_size(values: Any) -> tf.Tensor:
    """The number of examples in a tensor, or in the first tensor of a structure."""
    return tf.shape(tf.nest.flatten(values)[0])[0]


def as_type(input_spec: Any) -> types.Type:
    """Accepts TensorFlow's specs or our types."""
    return (
        input_spec if isinstance(input_spec, types.Type) else specs.tensorflow_to_type(input_spec)
    )


def as_specs(input_spec: Any) -> Any:
    """Returns TensorFlow's specs, in the containers of the given spec."""
    return specs.type_to_tf_tensor_specs(as_type(input_spec))
