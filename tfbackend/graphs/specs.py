"""Our types as TensorFlow's specs. Importing this makes sparse and ragged tensors structs."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfbackend.language import containers, dtypes, leaves, type_checks, types

COMPOSITE_CONTAINERS = (tf.SparseTensor, tf.RaggedTensor, tf.SparseTensorSpec, tf.RaggedTensorSpec)
_VALUE_CLASSES = {tf.SparseTensorSpec: tf.SparseTensor, tf.RaggedTensorSpec: tf.RaggedTensor}


def tf_dtype(tensor_type: types.TensorType) -> tf.DType:
    """TensorFlow's dtype for a tensor type."""
    return tf.string if tensor_type.dtype == dtypes.STRING else tf.as_dtype(tensor_type.dtype)


def leaf_spec(leaf_type: types.Type) -> tf.TensorSpec:
    """The tensor that stands for a leaf in a graph. A sequence is a scalar variant."""
    if isinstance(leaf_type, types.TensorType):
        return tf.TensorSpec(leaf_type.shape, tf_dtype(leaf_type))
    if isinstance(leaf_type, types.SequenceType):
        return tf.TensorSpec([], tf.variant)
    raise type_checks.MismatchError(
        f"TensorFlow code handles tensors, sequences and structs of them, not "
        f"{types.brief(leaf_type)}. For placed values or functions, use `federated_computation`."
    )


def tensorflow_to_type(obj: Any) -> types.Type:
    """As `to_type`, for TensorFlow's dtypes and its tensor, sparse, ragged and dataset specs."""

    def build(struct: types.StructType, fields: containers.Fields) -> types.Type:
        container = struct.python_container
        return types.struct_type(fields, _VALUE_CLASSES.get(container, container))

    described = types.to_type(obj)
    converted = [
        types.SequenceType(tensorflow_to_type(leaf.element))
        if isinstance(leaf, types.SequenceType)
        else leaf
        for leaf in leaves.leaf_types(described)
    ]
    return leaves.fold(converted, described, build)


def type_to_tf_tensor_specs(type_spec: Any) -> Any:
    """A `tf.TensorSpec` for each tensor of the type, in the type's Python containers."""
    type_spec = types.to_type(type_spec)
    leaf_types = leaves.leaf_types(type_spec)
    for leaf in leaf_types:
        if not isinstance(leaf, types.TensorType):
            raise ValueError(f"Only tensors have a tf.TensorSpec, and {types.brief(leaf)} is none.")
    return leaves.pack_value(map(leaf_spec, leaf_types), type_spec)


def _sparse_fields(sparse: Any) -> containers.Fields:
    return [(name, getattr(sparse, name)) for name in ("indices", "values", "dense_shape")]


def _sparse_spec_fields(spec: tf.SparseTensorSpec) -> containers.Fields:
    return [
        ("indices", tf.TensorSpec([None, spec.shape.rank], tf.int64)),
        ("values", tf.TensorSpec([None], spec.dtype)),
        ("dense_shape", tf.TensorSpec([spec.shape.rank], tf.int64)),
    ]


def _build_sparse(fields: containers.Fields) -> Any:
    indices, values, dense_shape = (value for _, value in fields)
    if isinstance(values, tf.TensorSpec):
        rank = dense_shape.shape[0]
        return tf.SparseTensorSpec(None if rank is None else [None] * rank, values.dtype)
    return tf.SparseTensor(indices, _to_tensor(values), dense_shape)


def _ragged_fields(ragged: tf.RaggedTensor) -> containers.Fields:
    return [("flat_values", ragged.flat_values), ("nested_row_splits", ragged.nested_row_splits)]


def _ragged_spec_fields(spec: tf.RaggedTensorSpec) -> containers.Fields:
    inner_shape = tf.TensorShape([None]).concatenate(spec.shape[spec.ragged_rank + 1 :])
    splits = tf.TensorSpec([None], spec.row_splits_dtype)
    return [
        ("flat_values", tf.TensorSpec(inner_shape, spec.dtype)),
        ("nested_row_splits", (splits,) * spec.ragged_rank),
    ]


def _build_ragged(fields: containers.Fields) -> Any:
    values, nested_splits = (value for _, value in fields)
    splits = list(nested_splits)
    if isinstance(values, tf.TensorSpec):
        shape = tf.TensorShape([None] * (len(splits) + 1)).concatenate(values.shape[1:])
        return tf.RaggedTensorSpec(shape, values.dtype, len(splits), splits[0].dtype)
    return tf.RaggedTensor.from_nested_row_splits(_to_tensor(values), splits, validate=False)


def _to_tensor(values: Any) -> tf.Tensor:
    # TensorFlow cannot tell that an empty array of objects holds strings.
    holds_objects = not tf.is_tensor(values) and getattr(values, "dtype", None) == "O"
    return tf.convert_to_tensor(values, tf.string if holds_objects else None)


containers.register(tf.SparseTensor, _sparse_fields, _build_sparse)
containers.register(tf.SparseTensorSpec, _sparse_spec_fields, _build_sparse)
containers.register(tf.RaggedTensor, _ragged_fields, _build_ragged)
containers.register(tf.RaggedTensorSpec, _ragged_spec_fields, _build_ragged)
