"""Between the order of an element's leaves and that of a dataset's components."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import tensorflow as tf

from tfbackend.graphs import bindings, specs
from tfbackend.language import types
from tfbackend.language.leaves import leaf_types

_T = TypeVar("_T")


def from_leaves(leaves: Sequence[_T], element_type: types.Type) -> list[_T]:
    return [leaves[index] for index in bindings.component_order(element_type)]


def specs_of(element_type: types.Type) -> list[tf.TensorSpec]:
    return from_leaves(list(map(specs.leaf_spec, leaf_types(element_type))), element_type)


def to_leaves(components: Sequence[_T], element_type: types.Type) -> list[_T]:
    by_leaf = dict(zip(bindings.component_order(element_type), components, strict=True))
    return [by_leaf[index] for index in sorted(by_leaf)]
