"""Where each of a model's weights lies among its layers, by names that no process changes."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator

# The kinds of model that only hold layers.
CONTAINERS = ("functional", "sequential")


@dataclasses.dataclass(frozen=True)
class Node:
    """A model, a layer or a weight.

    Attributes:
        name: The name that it was given, if any.
        kind: For one with no name, the stem of the name that Keras made up, such as `dense`.
        number: For one with no name, how many of its kind in the model were made before it.
        parts: A layer's weights and inner layers. Whatever is shared comes once for each use.
        position: A weight's place among the leaves of the process's model weights.
        lora_scale: What a LoRA layer multiplies the product of its two factors by.
        inputs: The names of those of its model's inputs that reach a layer; "" for any with none.
            Empty if the model's connections are not known, as a subclass's are not.
        outputs: Likewise for the outputs that the layer reaches.
        follows: The positions of the weights of the nearest layers before it that have any.
    """

    name: str = ""
    kind: str = ""
    number: int = 0
    parts: tuple[Node, ...] = ()
    position: int | None = None
    lora_scale: float | None = None
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    follows: tuple[int, ...] = ()

    @property
    def positions(self) -> set[int]:
        """Those of all the weights at or below this node."""
        return {node.position for node in self.walk() if node.position is not None}

    @property
    def label(self) -> str:
        """What Keras would call it in a process that built nothing else."""
        return self.name or (f"{self.kind}_{self.number}" if self.number else self.kind)

    def walk(self) -> Iterator[Node]:
        """This node, and all below it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def without(self, positions: Collection[int]) -> Node:
        """The same tree, less those weights."""
        parts = (part.without(positions) for part in self.parts if part.position not in positions)
        return dataclasses.replace(self, parts=tuple(parts))

    def paths(self) -> dict[int, str]:
        """Each weight's path below this node, such as `encoder/dense_1/kernel`, by position."""
        paths: dict[int, str] = {}
        for part in self.parts:
            if part.position is not None:
                paths.setdefault(part.position, part.label)
            for position, path in part.paths().items():
                paths.setdefault(position, f"{part.label}/{path}")
        return paths
