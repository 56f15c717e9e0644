"""A dataset as a recipe for a loop.

Most have a `View`: a length, and the element at any index. The rest, such as a filter, can only
stream their elements in order, and are gathered into a buffer when an op needs a view.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfbackend.graphs.lowering import buffers
from tfbackend.graphs.lowering.scope import CannotLower, Scope, Symbolic, Value

Element = list[tf.Tensor]
Visit = Callable[[Element], None]
Proceed = Callable[[], tf.Tensor] | None

ENDLESS = 2**62


@dataclasses.dataclass(frozen=True)
class View:
    """Indices are int64. `gather`, where there is one, stacks the elements at many indices."""

    length: tf.Tensor
    at: Callable[[tf.Tensor], Element]
    gather: Callable[[tf.Tensor], Element] | None = None

    def picked(self, length: tf.Tensor, source_index: Callable[[tf.Tensor], tf.Tensor]) -> View:
        """The view whose element i is our element `source_index(i)`."""
        gather = self.gather
        return View(
            length,
            lambda index: self.at(source_index(index)),
            None if gather is None else lambda indices: gather(source_index(indices)),
        )


class Unbatched(NamedTuple):
    """The `view` and `bound` of a dataset's rows."""

    view: Callable[[], View]
    bound: Callable[[], int]


def unbounded() -> int:
    raise CannotLower("a dataset op that needs a bound on a length that has none")


@dataclasses.dataclass(frozen=True)
class Dataset(Symbolic):
    """Has `view` or `stream`. Each call of either is one pass over the data.

    Attributes:
        variant: Builds the same dataset from tf.data ops, for a consumer that has no rule.
        bound: The most elements there can be, which XLA needs in order to store them.
        is_finite: Known to end, so that it is safe to gather.
        is_counted: tf.data would know its cardinality.
        varies: Two passes may differ.
        head: If this is on tf.data only for want of an end: its first n elements, as plain loops.
        unbatched: If these are batches whose rows can be read without going through them.
    """

    scope: Scope
    specs: list[tf.TensorSpec]
    variant: Callable[[], tf.Tensor]
    view: Callable[[], View] | None = None
    stream: Callable[[Visit, Proceed], None] | None = None
    bound: Callable[[], int] = unbounded
    is_finite: bool = True
    is_counted: bool = True
    varies: bool = False
    head: Callable[[int], Dataset] | None = None
    unbatched: Unbatched | None = None

    def tensor(self) -> tf.Tensor:
        if self.scope.xla:
            raise CannotLower("tf.data")
        return self.variant()

    @property
    def can_open(self) -> bool:
        return self.view is not None or self.is_finite

    def for_each(self, visit: Visit, proceed: Proceed = None) -> None:
        """Visits each element in order, for as long as `proceed()` holds."""
        with self.scope.block():
            if self.stream is not None:
                self.stream(visit, proceed)
            else:
                view = self.open()
                self.scope.repeat(view.length, lambda index: visit(view.at(index)), proceed)

    def open(self) -> View:
        if self.view is not None:
            return self.view()
        stores = [buffers.new_buffer(self.scope, spec, self.bound) for spec in self.specs]
        count = self.scope.cell(tf.zeros([], tf.int64))

        def store(element: Element) -> None:
            for buffer, component in zip(stores, element, strict=True):
                buffer.append(component, count.value)
            count.value += 1

        self.for_each(store)
        return View(
            count.value,
            lambda index: [buffer.at(index) for buffer in stores],
            lambda indices: [buffer.gather(indices) for buffer in stores],
        )


def first(dataset: Dataset, count: int) -> Dataset:
    """As `taken`, for a count that is known while tracing."""
    if dataset.head is not None:
        dataset = dataset.head(count)
    limited = taken(dataset, tf.constant(count, tf.int64))
    bound = dataset.bound if dataset.is_finite else lambda: count
    return dataclasses.replace(limited, is_finite=True, bound=bound)


def taken(dataset: Dataset, count: tf.Tensor) -> Dataset:
    """The first `count` elements. `variant` is still that of them all."""

    def view() -> View:
        source = dataset.open()
        return dataclasses.replace(source, length=tf.minimum(source.length, count))

    def stream(visit: Visit, proceed: Proceed) -> None:
        so_far = dataset.scope.cell(tf.zeros([], tf.int64))

        def take(element: Element) -> None:
            so_far.value += 1
            visit(element)

        dataset.for_each(take, both(lambda: so_far.value < count, proceed))

    if dataset.view is None:
        return dataclasses.replace(dataset, stream=stream, head=None)
    return dataclasses.replace(dataset, view=view, unbatched=None)


def both(condition: Callable[[], tf.Tensor], proceed: Proceed) -> Callable[[], tf.Tensor]:
    return condition if proceed is None else lambda: condition() & proceed()


def of_view(
    scope: Scope, specs: list[tf.TensorSpec], view: View, bound: Callable[[], int]
) -> Dataset:
    """A dataset over tensors that exist already."""

    def variant() -> tf.Tensor:
        element = tf.autograph.experimental.do_not_convert(lambda index: tuple(view.at(index)))
        return tf.data.experimental.to_variant(tf.data.Dataset.range(view.length).map(element))

    return Dataset(scope, specs, variant, view=lambda: view, bound=bound)


def of_variant(scope: Scope, specs: list[tf.TensorSpec], variant: Value) -> Dataset:
    """A dataset that stays on tf.data, read through an iterator."""
    return variant if isinstance(variant, Dataset) else on_demand(scope, specs, lambda: variant)


def on_demand(
    scope: Scope, specs: list[tf.TensorSpec], variant: Callable[[], tf.Tensor]
) -> Dataset:
    """As `of_variant`, with the tf.data ops made only if the dataset is read as it is."""

    def stream(visit: Visit, proceed: Proceed) -> None:
        iterator = iterate(dataset.tensor(), specs)
        more = scope.cell(tf.constant(True))

        def step() -> None:
            optional = iterator.get_next_as_optional()
            more.value = optional.has_value()
            scope.when(more.value, lambda: visit(list(optional.get_value())))

        scope.loop(both(lambda: more.value, proceed), step)

    dataset = Dataset(
        scope, specs, variant, stream=stream, is_finite=False, is_counted=False, varies=True
    )
    return dataset


def iterate(variant: tf.Tensor, specs: list[tf.TensorSpec]) -> tf.data.Iterator:
    # Tuning and rewriting a pipeline cost more than running it over one client's data.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    dataset = tf.data.experimental.from_variant(variant, tuple(specs))
    return iter(dataset.with_options(options))
