"""What the rules for tf.data's ops share: making a `Dataset` for an op, or leaving it be."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfbackend.graphs import inspection
from tfbackend.graphs.lowering import sequences
from tfbackend.graphs.lowering.replay import Call, Rule
from tfbackend.graphs.lowering.scope import CannotLower, Scope, Value
from tfbackend.graphs.lowering.sequences import Dataset, Element, Reader

# Their elements are the loop's variables, among which a `TensorArray` is a variant.
_PARTS_OF_A_FOR_LOOP = ("ScanDataset", "TakeWhileDataset")
_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2")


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


def can_lower(call: Call) -> bool:
    return not call.scope.keep_datasets and element_specs(call) is not None


def variant_of(call: Call) -> Callable[[], tf.Tensor]:
    """Emits the op when it is first wanted, and where it stood: its users may share its state."""
    graph = tf.compat.v1.get_default_graph()

    @functools.cache
    def variant() -> tf.Tensor:
        with graph.as_default():
            return call.emit()[0]

    return variant


def made_by(call: Call, **fields: Any) -> Dataset:
    specs = element_specs(call)
    assert specs is not None
    return Dataset(call.scope, specs, **{"variant": variant_of(call), **fields})


def derived(call: Call, parent: Dataset, **fields: Any) -> Dataset:
    """A dataset that is like its parent in all that `fields` do not say."""
    return joined(call, [parent], **{"bound": parent.bound, "is_finite": parent.is_finite} | fields)


def joined(call: Call, parents: Sequence[Dataset], **fields: Any) -> Dataset:
    """As `derived`, from several parents. `fields` must give `bound` and `is_finite`."""
    is_direct = fields.get("view") is not None and all(parent.is_direct for parent in parents)
    inherited = {
        "is_direct": is_direct,
        "is_plain": all(parent.is_plain for parent in parents),
        "is_counted": is_direct and all(parent.is_counted for parent in parents),
        "varies": any(parent.varies for parent in parents),
        "has_effects": any(parent.has_effects for parent in parents),
    }
    return made_by(call, **inherited | fields)


def left_on_tf_data(call: Call, dataset: Dataset) -> Reader:
    """For an op that is lowered only in some modes: a pass in one of the others."""
    if call.scope.xla:
        raise CannotLower(call.node.op)
    call.scope.blockers.append(call.node.op)
    return sequences.through_tf_data(dataset)


class Function:
    """The function of a dataset op, with what it captures.

    Attributes:
        operations: The kinds of op in it.
        is_pure: No program can tell how often, or in what order, it is called.
    """

    def __init__(self, call: Call, attr_name: str, captured: Sequence[Value]) -> None:
        self._call, self._attr_name, self._captured = call, attr_name, captured
        self._path = (*call.scope.site.path, call.node.name)
        library, name = call.replay.library, call.attr(attr_name).name
        self.operations = library.operations(name)
        inner = [value for value in captured if isinstance(value, Dataset)]
        self._has_effects = library.has_effects(name) or any(each.has_effects for each in inner)
        self._varies = (
            self._has_effects
            or not self.operations.isdisjoint(inspection.RANDOM_OPERATIONS)
            or any(each.varies for each in inner)
        )
        self.is_pure = not self._varies and self.operations.isdisjoint(_CHECKS)

    def __call__(self, arguments: Sequence[Value]) -> list[Value]:
        with self._call.scope.within(self._path):
            return self._call.function(self._attr_name)([*arguments, *self._captured])

    def derived(self, parent: Dataset, **fields: Any) -> Dataset:
        """As the module's `derived`, for the dataset that this function makes of its parent."""
        varies, has_effects = parent.varies or self._varies, parent.has_effects or self._has_effects
        return derived(self._call, parent, varies=varies, has_effects=has_effects, **fields)


def transformation(build: Callable[[Call, Dataset], Dataset | None]) -> Rule:
    """The rule for an op whose first input is a dataset. `build` returns None to decline."""

    def rule(call: Call) -> Sequence[Value] | None:
        parent = call.inputs[0]
        if not isinstance(parent, Dataset) or not can_lower(call):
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


def or_endless(count: tf.Tensor) -> tf.Tensor:
    return tf.where(count < 0, int64(sequences.ENDLESS), count)


def int64(number: int) -> tf.Tensor:
    return tf.constant(number, tf.int64)
