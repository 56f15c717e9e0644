"""The parts of a batch, and its description."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfbackend.graphs import specs
from tfbackend.language import types


class Batch(NamedTuple):
    """Features, labels and, optionally, what each example weighs in the loss."""

    x: Any
    y: Any
    sample_weight: Any = None


def split_batch(batch: Any) -> Batch:
    """Returns the parts of a batch, or of the spec of one. It may have no others."""
    parts = _parts(batch)
    unknown = [name for name in parts if name not in Batch._fields]
    if unknown:
        raise ValueError(
            f"A batch has {unknown}, which the model would never see. Its keys are 'x', 'y' and, "
            "optionally, 'sample_weight'. Rename the rest, move them into 'x', or leave them out."
        )
    return Batch(**parts)


def features(batch: Any) -> Any:
    """The `x` of a batch that may have any other parts, as a user's own model's may."""
    return _parts(batch)["x"]


def _parts(batch: Any) -> dict[str, Any]:
    named = batch._asdict() if hasattr(batch, "_asdict") else batch
    if not isinstance(named, Mapping) and hasattr(batch, "x") and hasattr(batch, "y"):
        named = {name: getattr(batch, name) for name in Batch._fields if hasattr(batch, name)}
    if isinstance(named, Mapping) and "x" in named and "y" in named:
        return dict(named)
    if isinstance(batch, Sequence) and len(batch) in (2, 3):
        return dict(zip(Batch._fields, batch, strict=False))
    raise ValueError(
        "A batch, and so `input_spec`, must be (features, labels), (features, labels, weights), or "
        f"a mapping with the keys 'x' and 'y' and, optionally, 'sample_weight'; got {batch!r}."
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
