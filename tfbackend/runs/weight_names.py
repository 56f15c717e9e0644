"""What a package tells of its model's weights: their types, their names and their order."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfbackend.language import leaves, types
from tfbackend.learning import keras_config, keras_tree
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.learning.weight_tree import Node
from tfbackend.mapreduce.package import Package


class Adapter(NamedTuple):
    """The positions of a LoRA layer's factors. It computes with `weight + scale * a @ b`."""

    a: int
    b: int
    scale: float


@dataclasses.dataclass(frozen=True)
class WeightNames:
    """The weights of a learning process. `type` is that of all of them together."""

    package: Package
    type: types.Type

    @functools.cached_property
    def leaf_types(self) -> list[Any]:
        return leaves.leaf_types(self.type)

    @functools.cached_property
    def tree(self) -> Node | None:
        """The layers, if the package names them or holds a Keras config that does."""
        contents = self.package.contents
        tree = contents.weight_tree
        if tree is None and contents.keras_config is not None:
            tree = keras_tree.of_config(contents.keras_config, contents.keras_weight_order)
        return tree if tree and set(tree.paths()) == set(range(len(self.leaf_types))) else None

    @functools.cached_property
    def paths(self) -> dict[int, str]:
        """What messages call each weight."""
        if self.tree is not None:
            return self.tree.paths()
        return {i: path or "weights" for i, path in enumerate(leaves.leaf_paths(self.type))}

    @functools.cached_property
    def adapters(self) -> dict[int, Adapter]:
        """The LoRA factors, by the position of the weight that they adapt."""
        adapters = {}
        for layer in self.tree.walk() if self.tree else ():
            own: dict[str, Any] = {part.name: part.position for part in layer.parts}
            for name in own if layer.lora_scale is not None else ():
                if {a := f"lora_{name}_a", b := f"lora_{name}_b"} <= own.keys():
                    adapters[own[name]] = Adapter(own[a], own[b], layer.lora_scale or 0.0)
        return adapters

    @property
    def hides_adapters(self) -> bool:
        """Whether the model has LoRA layers, and which weights are theirs is not known."""
        config = self.package.contents.keras_config
        return self.tree is None and config is not None and keras_config.has_lora(config)

    @functools.cached_property
    def end_keys(self) -> list[set[str]]:
        """The paths of the model's inputs, and of its outputs, if it can predict."""
        export = self.package.model_export
        if export is None:
            return [set(), set()]
        signature: Any = export.predict.type_signature
        ends = signature.parameter[1], signature.result
        return [set(leaves.leaf_paths(end)) for end in ends]

    @property
    def frozen(self) -> range:
        """The positions of the non-trainable weights."""
        count = len(self.leaf_types)
        return range(len(leaves.leaf_types(self._kinds[0])) if self._kinds else count, count)

    def in_keras_order(self) -> Node | None:
        """The weights with no names, in an order that freezing does not change, if one is known."""
        order = self.package.contents.keras_weight_order
        if set(order) != set(range(len(self.leaf_types))):
            return None
        return Node(kind="sequential", parts=tuple(Node(position=position) for position in order))

    def in_type(self) -> Node:
        """The weights under the keys of the dicts that hold them, trainable or not."""
        positions, count = itertools.count(), len(self.leaf_types)
        parts = [part for kind in self._kinds or [self.type] for part in _nodes(kind, positions)]
        # With no names, a frozen base is likely to have been made first.
        numbered = (
            dataclasses.replace(part, number=(part.position + len(self.frozen)) % count)
            if part.position is not None
            else part
            for part in _merged(parts)
        )
        return Node(parts=tuple(numbered))

    @property
    def _kinds(self) -> list[types.Type]:
        is_pair = isinstance(self.type, types.StructType) and (
            tuple(name for name, _ in self.type.items()) == ModelWeights._fields
        )
        return list(self.type.children()) if is_pair else []


def _nodes(value_type: types.Type, positions: Iterator[int]) -> Iterator[Node]:
    if not isinstance(value_type, types.StructType):
        yield Node(position=next(positions))
        return
    for name, element in value_type.items():
        if name is None:
            yield from _nodes(element, positions)
        elif isinstance(element, types.StructType):
            yield Node(name, parts=tuple(_nodes(element, positions)))
        else:
            yield Node(name, position=next(positions))


def _merged(nodes: list[Node]) -> list[Node]:
    """A layer's key may come among both kinds of weights."""
    merged: list[Node] = []
    for node in nodes:
        same = (i for i, each in enumerate(merged) if each.parts and each.name == node.name)
        index = next(same, None) if node.parts else None
        if index is None:
            merged.append(node)
        else:
            merged[index] = Node(
                node.name, parts=tuple(_merged([*merged[index].parts, *node.parts]))
            )
    return merged
