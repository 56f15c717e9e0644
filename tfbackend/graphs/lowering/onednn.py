"""Rules that give convolutions, pooling and large products to TensorFlow's oneDNN kernels.

TensorFlow makes this swap itself only on some processors, and never inside a `While` that is kept
whole, which is where all of the kernel's work is. oneDNN generates code for each new shape, so it
gets only images of a fixed size, and products large enough to repay that.
"""

from __future__ import annotations

import functools
import operator
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import loading, private
from tfbackend.graphs.lowering.replay import Call, Rule
from tfbackend.graphs.lowering.scope import Value

_MIN_MATRIX_SIZE = 1 << 16


def rules() -> dict[str, Rule]:
    """None beside a GPU, on other processors than x86, or if the user has turned oneDNN off."""
    is_off = os.environ.get("TF_ENABLE_ONEDNN_OPTS", "").lower() in ("0", "false")
    if is_off or loading.has_gpu() or platform.machine() not in ("x86_64", "AMD64"):
        return {}
    wanted: dict[str, Rule] = {
        "Conv2D": _convolution,
        "Conv2DBackpropInput": _gradient_for_images,
        "Conv2DBackpropFilter": _gradient_for_filter,
        "MatMul": _product,
        "MaxPoolGrad": _pooling_gradient,
    }
    return {op: rule for op, rule in wanted.items() if _has_kernel(op)}


def _product(call: Call) -> Sequence[Value]:
    (plain,) = call.emit()
    size = max(tensor.shape.num_elements() or 0 for tensor in (plain, *plain.op.inputs))
    if plain.dtype != tf.float32 or size < _MIN_MATRIX_SIZE:
        return [plain]
    with tf.control_dependencies(plain.op.control_inputs):
        return [_swapped(plain)]


def _convolution(call: Call) -> Sequence[Value] | None:
    if not _slides_over_fixed_images(call):
        return None
    (plain,) = call.emit()
    has_several = tf.shape(plain.op.inputs[0])[0] > 1  # One image takes a very slow path.
    return [_unless_empty(plain, lambda: _swapped(plain), lambda: call.emit()[0], has_several)]


def _gradient_for_images(call: Call) -> Sequence[Value] | None:
    return [_gradient(*call.emit())] if _slides_over_fixed_images(call) else None


def _gradient_for_filter(call: Call) -> Sequence[Value] | None:
    if not _slides_over_fixed_images(call):
        return None
    (plain,) = call.emit()
    window, image = plain.shape[:-2], plain.op.inputs[0].shape[1:-1]
    # A window that is larger than the image takes a very slow path.
    is_known = window.is_fully_defined() and image.is_fully_defined()
    return [_gradient(plain) if is_known and all(map(operator.le, window, image)) else plain]


def _gradient(plain: tf.Tensor) -> tf.Tensor:
    """Zeros stand in for the plain kernel, which refuses dilations even in a branch not taken."""
    (shape,) = (tensor for tensor in plain.op.inputs if tensor.dtype.is_integer)
    return _unless_empty(plain, lambda: _swapped(plain), lambda: tf.zeros(shape))


def _pooling_gradient(call: Call) -> Sequence[Value] | None:
    """oneDNN's reads the position of each maximum from a workspace that its own pooling fills."""
    is_spatial = {*call.attr("ksize").i[::3], *call.attr("strides").i[::3]} == {1}
    # It may take the padding for the maximum of a window that is all -inf.
    if not (is_spatial and call.attr("padding") == b"VALID" and _slides_over_fixed_images(call)):
        return None
    (plain,) = call.emit()
    images, pooled, gradient = plain.op.inputs
    attrs = {**plain.op.node_def.attr, "workspace_enabled": tf.compat.v1.AttrValue(b=True)}

    def with_workspace() -> tf.Tensor:
        again, workspace = _create("MaxPool", [images], attrs)
        return _create("MaxPoolGrad", [images, again, gradient, workspace], attrs)[0]

    fits = tf.reduce_all(tf.shape(gradient) == tf.shape(pooled))  # Only the plain op checks.
    is_ordered = ~tf.math.is_nan(tf.reduce_sum(images))  # The two rank NaN differently.
    return [_unless_empty(plain, with_workspace, lambda: call.emit()[0], fits, is_ordered)]


def _slides_over_fixed_images(call: Call) -> bool:
    """Whether only the size of the batch varies, and oneDNN takes the op's attributes."""
    images = (tensor for tensor in call.tensors()[::2] if tensor.dtype == tf.float32)
    return (
        any(tensor.shape[1:].is_fully_defined() for tensor in images)
        and call.attr("data_format") == b"NHWC"
        and call.attr("padding") != b"EXPLICIT"
    )


def _unless_empty(
    plain: tf.Tensor,
    onednn: Callable[[], tf.Tensor],
    otherwise: Callable[[], tf.Tensor],
    *conditions: tf.Tensor,
) -> tf.Tensor:
    """Given an empty tensor, oneDNN's ops return a wrong shape or old memory, or abort."""
    if plain.shape.rank is not None and 0 in plain.shape:
        return plain
    has_values = [tf.size(tensor, tf.int64) > 0 for tensor in plain.op.inputs]
    with tf.control_dependencies(plain.op.control_inputs):
        result = tf.cond(tf.reduce_all([*has_values, *conditions]), onednn, otherwise)
    result.set_shape(plain.shape)
    return result


def _swapped(plain: tf.Tensor) -> tf.Tensor:
    """The same result from oneDNN. The plain op has checked the shapes, and is pruned later."""
    return _create(plain.op.type, plain.op.inputs, plain.op.node_def.attr)[0]


def _create(op: str, inputs: Sequence[tf.Tensor], attrs: Mapping[str, Any]) -> list[tf.Tensor]:
    labelled = {**attrs, "_kernel": tf.compat.v1.AttrValue(s=b"MklNameChangeOp")}
    graph = tf.compat.v1.get_default_graph()
    return list(graph.create_op(_name(op), list(inputs), attrs=labelled, name=op).outputs)


def _name(op: str) -> str:
    return "_MklMatMul" if op == "MatMul" else f"_MklNative{op}"


@functools.cache
def _has_kernel(op: str) -> bool:
    return bool(private.kernels.get_registered_kernels_for_op(_name(op)).kernel)
