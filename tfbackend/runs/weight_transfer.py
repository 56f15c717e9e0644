"""Which weights of one learning process go where in another's, and moving them there."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.learning import keras_tree, weight_matching
from tfbackend.learning.weight_tree import Node
from tfbackend.mapreduce import fingerprint
from tfbackend.rounds import worker_cache
from tfbackend.rounds.values import Leaves
from tfbackend.runs.weight_names import Adapter, WeightNames

_MOST_NAMED = 6


@dataclasses.dataclass(frozen=True)
class Transfer:
    """A plan to give the target model the source's weights. Its numbers are their positions.

    Attributes:
        taken: For each of the target's weights that has a source, that source.
        merged: For those whose source has LoRA factors that the target cannot take, the factors.
        restarted: The target's own LoRA factors that must begin with no effect.
    """

    taken: dict[int, int]
    merged: dict[int, Adapter]
    restarted: list[Adapter]

    def is_identity(self, source: WeightNames, target: WeightNames) -> bool:
        """Whether both have the same weights in the same places."""
        same_places = self.taken == {i: i for i in range(len(target.leaf_types))}
        return same_places and target.type.is_assignable_from(source.type)

    def missing(self, target: WeightNames) -> list[int]:
        """The target's weights that keep their own values, less factors with no effect."""
        return sorted(target.paths.keys() - self.taken.keys() - _factors(self.restarted))

    def unused(self, source: WeightNames) -> list[int]:
        """The source's weights that go nowhere."""
        return sorted(source.paths.keys() - {*self.taken.values(), *_factors(self.merged.values())})

    def apply(self, given: Leaves, own: Leaves) -> Leaves:
        """The target's weights, from the source's and its own. Arrays are shared, not copied."""
        result = list(own)
        for position, source in self.taken.items():
            value = given[source]
            if adapter := self.merged.get(position):
                exact = np.promote_types(np.float32, value.dtype)
                a, b = given[adapter.a].astype(exact), given[adapter.b].astype(exact)
                value = value.astype(exact) + adapter.scale * (a @ b)
            result[position] = value.astype(own[position].dtype, copy=False)
        for adapter in self.restarted:
            if own[adapter.a].any():  # With both at zero, neither would ever get a gradient.
                result[adapter.b] = np.zeros_like(own[adapter.b])
        return result


def plan(source: WeightNames, target: WeightNames) -> Transfer:
    """Raises an `InputError`, to be put after a colon, where a weight's source is in doubt."""
    is_same_type = target.type.is_assignable_from(source.type)
    if source.tree and target.tree:
        transfer = _by_trees(source, target, source.tree, target.tree)
        # A VariableModel that stands for a Keras model need not use Keras's names.
        kinds = [each.kind == keras_tree.VARIABLES for each in (source.tree, target.tree)]
        if kinds[0] == kinds[1] or not (is_same_type and transfer.missing(target)):
            return transfer
    ones, others = source.in_keras_order(), target.in_keras_order()
    if ones is None or others is None:
        ones, others = source.in_type(), target.in_type()
        swappable = sorted(_swappable(source, ones, target) | _swappable(target, others, source))
        if swappable and not (is_same_type and _freeze_the_same(source, target)):
            raise errors.InputError(
                "the weights have no names, and a frozen one has the shape of a trainable one, so "
                f"they could be swapped ({', '.join(swappable[:_MOST_NAMED])}).\n{_BY_HAND}"
            )
        if swappable:
            return _by_position(target)
    if is_same_type and ones == others and not _ends_renamed(source, target):
        return _by_position(target)
    if not (source.hides_adapters or target.hides_adapters):
        return _by_trees(source, target, ones, others)
    raise errors.InputError(
        "a model has LoRA layers, and its package, from an earlier release, does not say which "
        "weights are their factors.\nFirst start a run of the same model from it, with "
        "--rounds 0. Then start from that run, whose package says so."
    )


def names(model: WeightNames, positions: Iterable[int], most: int | None = _MOST_NAMED) -> str:
    """Some weights' paths and types, for a message."""
    shown = [f"{_printable(model.paths[i])} ({model.leaf_types[i]})" for i in positions]
    more = len(shown) - len(shown[:most])
    return ", ".join(shown[:most]) + f" and {more} more" * bool(more)


_BY_HAND = (
    "Give the layers or variables the same names in both programs, or keep a FunctionalModel's "
    "weights in dicts. If a run has no names, set the weights yourself in the model's function: "
    "`run.package.get_model_weights(run.state())` gives them."
)


def _by_position(target: WeightNames) -> Transfer:
    return Transfer({position: position for position in target.paths}, {}, [])


def _by_trees(source: WeightNames, target: WeightNames, ones: Node, others: Node) -> Transfer:
    def fits(one: int, other: int) -> bool:
        given, wanted = source.leaf_types[one], target.leaf_types[other]
        if given.dtype == wanted.dtype:
            return bool(wanted.is_assignable_from(given))
        return given.shape == wanted.shape and _is_float(given) and _is_float(wanted)

    ones = ones.without(_factors(source.adapters.values()))
    others = others.without(_factors(target.adapters.values()))
    matching = weight_matching.match(ones, others, fits, _ends_renamed(source, target))
    if matching.doubtful:
        raise errors.InputError(
            "layers of one shape have no names, and their positions do not tell which is which: "
            f"{names(target, matching.doubtful)}.\n{_BY_HAND}"
        )
    transfer = Transfer({other: one for one, other in matching.sure}, {}, [])
    for one, other in sorted(matching.sure):
        given, wanted = source.adapters.get(one), target.adapters.get(other)
        is_alike = given and wanted and given.scale == wanted.scale
        if given and wanted and is_alike and fits(given.a, wanted.a) and fits(given.b, wanted.b):
            transfer.taken.update({wanted.a: given.a, wanted.b: given.b})
            continue
        if given and not _is_float(source.leaf_types[one]):
            raise errors.InputError(
                f"LoRA factors cannot be merged into the quantized {names(source, [one])}. "
                "Keep that layer's `lora_rank` and `lora_alpha`."
            )
        if given:
            transfer.merged[other] = given
        if wanted:
            transfer.restarted.append(wanted)
    return transfer


def _ends_renamed(source: WeightNames, target: WeightNames) -> bool:
    """Whether one of several inputs or outputs gave way to another, which no shape need show."""
    ends = zip(source.end_keys, target.end_keys, strict=True)
    return any(len(old) == len(new) > 1 and old != new for old, new in ends)


def _swappable(model: WeightNames, tree: Node, other: WeightNames) -> set[str]:
    """The shapes, which `other` has too, of nameless weights both frozen and trainable."""
    unnamed = [n.position for n in tree.walk() if not n.name and n.position is not None]
    frozen = {model.leaf_types[i].shape for i in unnamed if i in model.frozen}
    trainable = {model.leaf_types[i].shape for i in unnamed if i not in model.frozen}
    shapes = frozen & trainable & {leaf.shape for leaf in other.leaf_types}
    return {str(leaf) for leaf in model.leaf_types if leaf.shape in shapes}


def _freeze_the_same(source: WeightNames, target: WeightNames) -> bool:
    """Whether two models of one type are seen to use each weight alike, or to freeze the same."""
    packages = source.package, target.package
    graphs = [package.contents.graphs.get("predict") for package in packages]
    if packages[0].fingerprint == packages[1].fingerprint:
        return True
    if graphs[0] and graphs[1] and graphs[0].proto == graphs[1].proto:
        return True
    given, own = (
        worker_cache.run_graph(package, "get_model_weights", worker_cache.initial_state(package))
        for package in packages
    )
    if not all(np.array_equal(given[i], own[i]) for i in target.frozen):
        return False
    # Equal zeros and ones, as of moving statistics, do not outweigh predictions that differ.
    revisions = {fingerprint.revision_of(package.fingerprint) for package in packages}
    predictions_differ = all(graphs) and len(revisions) == 1
    return not predictions_differ or any(np.unique(own[i]).size > 1 for i in target.frozen)


def _factors(adapters: Iterable[Adapter]) -> set[int]:
    return {position for adapter in adapters for position in (adapter.a, adapter.b)}


def _is_float(leaf_type: Any) -> bool:
    return leaf_type.dtype != np.str_ and tf.as_dtype(leaf_type.dtype).is_floating


def _printable(path: str) -> str:
    return path if path.isprintable() else repr(path)
