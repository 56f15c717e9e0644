"""What the rules for tf.data's ops share: making a `Dataset` for an op, or leaving it be."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs.lowering import sequences
from tfbackend.graphs.lowering.replay import Call, Rule
from tfbackend.graphs.lowering.scope import CannotLower, Scope, Value
from tfbackend.graphs.lowering.sequences import Dataset, Element

# Their elements are the loop's variables, among which a `TensorArray` is a variant.
_PARTS_OF_A_FOR_LOOP = ("ScanDataset", "TakeWhileDataset")


def element_specs(call: Call) -> list[tf.TensorSpec] | None:
    """Those of the dataset that the op makes, unless it makes none or nests datasets in it."""
    attrs = call.node.attrs
    dtypes = attrs.get("output_types") or attrs.get("Toutput_types")
    if dtypes is None or "output_shapes" not in attrs:
        return None
    pairs = zip(call.shapes("output_shapes"), dtypes.list.type, strict=True)
    specs = [tf.TensorSpec(shape, tf.as_dtype(dtype)) for shape, dtype in pairs]
    has_variants = any(spec.dtype == tf.variant for spec in specs)
    return None if has_variants and call.node.op not in _PARTS_OF_A_FOR_LOOP else specs


def made_by(call: Call, **fields: Any) -> Dataset:
    specs = element_specs(call)
    assert specs is not None
    return Dataset(call.scope, specs, lambda: call.emit()[0], **fields)


def derived(call: Call, parent: Dataset, **fields: Any) -> Dataset:
    """A dataset that is like its parent in all that `fields` do not say."""
    inherited = {
        "bound": parent.bound,
        "is_finite": parent.is_finite,
        "is_counted": parent.is_counted and "view" in fields,
        "varies": parent.varies,
    }
    return made_by(call, **{**inherited, **fields})


def wanting_an_end(call: Call, head: Callable[[int], Dataset]) -> Dataset:
    """For an op on an endless dataset, which can be lowered only if a later `take` ends it."""
    specs = element_specs(call)
    assert specs is not None

    def variant() -> tf.Tensor:
        call.scope.blockers.append(call.node.op)
        return call.emit()[0]

    return dataclasses.replace(sequences.on_demand(call.scope, specs, variant), head=head)


def transformation(build: Callable[[Call, Dataset], Dataset | None]) -> Rule:
    """The rule for an op whose first input is a dataset. `build` returns None to decline."""

    def rule(call: Call) -> Sequence[Value] | None:
        parent = call.inputs[0]
        if not isinstance(parent, Dataset) or element_specs(call) is None:
            return None
        result = build(call, parent)
        return None if result is None else [result]

    return rule


def on_tf_data(call: Call) -> Sequence[Value]:
    """Emits a tf.data op that no rule took. Later ops may still loop over what it makes."""
    if call.scope.xla:
        raise CannotLower(call.node.op)
    call.scope.blockers.append(call.node.op)
    outputs = call.emit()
    specs = element_specs(call) if "Dataset" in call.node.op else None
    if specs is not None and [output.dtype for output in outputs] == [tf.variant]:
        return [sequences.of_variant(call.scope, specs, outputs[0])]
    return outputs


def common_length(scope: Scope, tensors: Element) -> tf.Tensor:
    lengths = tf.stack([tf.shape(tensor, tf.int64)[0] for tensor in tensors])
    if len(tensors) > 1:
        scope.check(lengths == lengths[0], "Tensors to slice differ in length:", lengths)
    return lengths[0]


def int64(number: int) -> tf.Tensor:
    return tf.constant(number, tf.int64)
