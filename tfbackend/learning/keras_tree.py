"""Reads the tree of a model's weights from its Keras layers, or from its variables' names."""

import collections
import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras

from tfbackend.learning import keras_config, keras_names, keras_wiring
from tfbackend.learning.weight_tree import CONTAINERS, Node

VARIABLES = "variables"  # The kind of the root of a tree that `of_variables` made.
_DIRECTION = re.compile("forward_|backward_")  # As `Bidirectional` names its two layers.
# The attributes in which Keras and TensorFlow list a layer's parts for themselves.
_BOOKKEEPING = re.compile(r"_(layers|(non_)?trainable_variables|operations.*|self_.*)")


def of_model(model: keras.Model, weights: Sequence[keras.Variable]) -> Node:
    """`weights` are the model's, in the order of the leaves of the process's model weights."""
    positions = {id(weight): position for position, weight in enumerate(weights)}
    return _renumbered(_layer_node(model, "", {}, positions))


def of_config(config: str, weight_order: Sequence[int]) -> Node | None:
    """The tree of the model that a `ModelExport` describes, or None if it cannot be rebuilt."""
    try:
        model = keras_config.rebuild(config)
        positions = dict(zip(map(id, model.weights), weight_order, strict=True))
    except Exception:  # Keras raises many kinds for a layer of the user's that it does not know.
        return None
    return _renumbered(_layer_node(model, "", {}, positions))


def of_variables(names: Sequence[str]) -> Node | None:
    """The tree that names such as `dense_3/kernel:0` spell, or None unless they all differ."""
    paths = [name.partition(":")[0].replace("Variable", "variable").split("/") for name in names]
    if len(set(map(tuple, paths))) < len(paths):
        return None
    classes = {each.__name__ for each in _subclasses(keras.Layer)} | {"Variable"}

    def nodes(entries: Iterable[tuple[int, list[str]]], outer: dict[str, str]) -> Iterable[Node]:
        below = collections.defaultdict(list)
        for position, (first, *rest) in entries:
            if rest:
                below[first].append((position, rest))
            else:
                leaf = _named(first, ["Variable"], outer)
                yield dataclasses.replace(leaf, position=position)
        for name, inner in below.items():
            node = _named(name, classes, outer)
            parts = nodes(inner, outer if node.name else {**outer, name: node.kind})
            yield dataclasses.replace(node, parts=tuple(parts))

    def in_order(node: Node) -> Node:
        # The leaves' order depends on what is frozen.
        parts = sorted(map(in_order, node.parts), key=lambda part: (part.kind, part.number))
        return dataclasses.replace(node, parts=tuple(parts))

    root = Node(kind=VARIABLES, parts=tuple(nodes(enumerate(paths), {})))
    return _renumbered(in_order(root)) if any(node.name for node in root.walk()) else None


def _layer_node(
    layer: Any, attribute: str, outer: dict[str, str], positions: dict[int, int]
) -> Node:
    """`outer` has the stem of each made-up name of a layer around this one."""
    node = _named(layer.name, [type(layer).__name__], outer)
    if not node.name:
        outer = {**outer, layer.name: node.kind}
        node = Node(attribute) if attribute else node

    is_container = type(layer).__name__.lower() in CONTAINERS
    layers = layer.layers if is_container else layer._flatten_layers(False, recursive=False)
    attributes, lists = ({}, {}) if is_container else _holders(layer)
    parts = {}
    of_inner = {id(weight) for each in layers for weight in each.weights}
    for weight in layer.weights:
        if id(weight) in positions and id(weight) not in of_inner:
            leaf = _named(weight.name, ["Variable"], outer)
            if not leaf.name and id(weight) in attributes:
                leaf = Node(attributes[id(weight)])
            parts[id(weight)] = dataclasses.replace(leaf, position=positions[id(weight)])
    for each in layers:
        if (inner := _layer_node(each, attributes.get(id(each), ""), outer, positions)).parts:
            parts[id(each)] = inner
    has_lora = getattr(layer, "lora_enabled", False)
    return dataclasses.replace(
        node,
        parts=_grouped(keras_wiring.wired(layer, parts), lists),
        lora_scale=layer.lora_alpha / layer.lora_rank if has_lora else None,
    )


def _holders(layer: Any) -> tuple[dict[int, str], dict[int, str]]:
    """By id: the attribute, with any dict keys, that holds a value; and that of a value's list."""
    attributes: dict[int, str] = {}
    lists: dict[int, str] = {}
    for attribute, held in vars(layer).items():
        if not _BOOKKEEPING.fullmatch(attribute):
            for name, value, is_listed in _members(attribute, held):
                (lists if is_listed else attributes)[id(value)] = name
    return attributes | {id(value): name for name, value in vars(layer).items()}, lists


def _members(name: str, held: Any, is_listed: bool = False) -> Iterator[tuple[str, Any, bool]]:
    if isinstance(held, keras.Layer | keras.Variable):
        yield name, held, is_listed
    elif isinstance(held, dict):
        for key, member in held.items():
            yield from _members(f"{name}/{key}", member, is_listed)
    elif isinstance(held, list | tuple):
        for member in held:
            yield from _members(name, member, is_listed=True)


def _grouped(parts: dict[int, Node], lists: dict[int, str]) -> tuple[Node, ...]:
    """Puts the parts that have no name under that of their list, so two lists are never mixed."""
    groups = collections.defaultdict(list)
    for key, part in parts.items():
        groups["" if part.name else lists.get(key, "")].append(part)
    loose = groups.pop("", [])
    return (*loose, *(Node(name, parts=tuple(group)) for name, group in groups.items()))


def _named(name: str, class_names: Iterable[str], outer: dict[str, str]) -> Node:
    """A node with that name, less any number that Keras put into it."""
    direction = _DIRECTION.match(name)
    for class_name in class_names:
        wrapped = name.removeprefix(direction[0] if direction else "")
        if parts := keras_names.split_number(wrapped, class_name.replace("_", "")):
            return Node(direction[0] + parts[0]) if direction else Node("", *parts)
    for made_up, stem in outer.items():  # A layer may name its parts after itself.
        name = re.sub(rf"{re.escape(made_up)}(?!\d)", stem, name)
    return Node(name)


def _renumbered(root: Node) -> Node:
    numbers = collections.defaultdict(set)
    for node in root.walk():
        numbers[node.kind].add(node.number)
    ranks = {kind: {n: i for i, n in enumerate(sorted(found))} for kind, found in numbers.items()}

    def renumber(node: Node) -> Node:
        parts = tuple(map(renumber, node.parts))
        return dataclasses.replace(node, number=ranks[node.kind][node.number], parts=parts)

    return renumber(root)


def _subclasses(base: type[object]) -> Iterable[type]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)
