"""A dataset as a recipe for a loop.

Most have a `View`: a length, and the element at any index. The rest, such as a filter, have a
`Reader`, which computes each element when tf.data would. An op that needs a view of such a dataset
may gather it into a buffer first, but only where no program could tell.
"""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfbackend.graphs.lowering import buffers
from tfbackend.graphs.lowering.scope import CannotLower, Scope, Symbolic, Value

Element = list[tf.Tensor]
Visit = Callable[[Element], None]
Proceed = Callable[[], tf.Tensor] | None
# Visits elements in order until there are no more, or until `proceed()` is false.
Reader = Callable[[Visit, Proceed], None]

ENDLESS = 2**62
# A count above this is likely to mean "everything", so XLA makes room only for the longest client.
LARGEST_ORDINARY_COUNT = 256


class Mode(enum.Enum):
    """What the owner of a `Reader` will do with it."""

    WHOLE = "Call it once, and take every element."
    ONCE = "Call it once, and perhaps stop early."
    PAUSED = "Call it many times, to go on from where it stopped."

    def stopping(self) -> Mode:
        """The mode for an input that may be left before its end."""
        return Mode.ONCE if self is Mode.WHOLE else self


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


class Fetched(NamedTuple):
    """An iterator's next element. `value` may be called only where there is one."""

    has_value: tf.Tensor
    value: Callable[[], Element]


Fetch = Callable[[], Fetched]


class Unbatched(NamedTuple):
    """The `view` and `bound` of a dataset's rows."""

    view: Callable[[], View]
    bound: Callable[[], int]


def unbounded() -> int:
    raise CannotLower("a dataset op that needs a bound on a length that has none")


@dataclasses.dataclass(frozen=True)
class Dataset(Symbolic):
    """Each call of `view`, `reader` or `fetcher` begins a pass over the data.

    Attributes:
        variant: Builds the same dataset from tf.data ops, for a consumer that has no rule.
        reader: May be missing if `is_direct`.
        fetcher: For an iterator over batches, whose sizes XLA cannot carry out of a `reader`.
        is_direct: `view` reads nothing ahead. If it does, it serves only to read every element.
        is_plain: A paused pass needs no tf.data, and all that sets it apart is in its cells.
        bound: The most elements there can be, which XLA needs in order to store them.
        is_finite: Known to end.
        is_endless: Known never to end.
        is_counted: tf.data would know its cardinality.
        varies: Two passes may differ.
        has_effects: It matters when an element is computed, as it does if a variable is read.
        head: A dataset that starts with the same n elements, and reads ahead only what they need.
        unbatched: If these are batches whose rows can be read without going through them.
    """

    scope: Scope
    specs: list[tf.TensorSpec]
    variant: Callable[[], tf.Tensor]
    view: Callable[[], View] | None = None
    reader: Callable[[Mode], Reader] | None = None
    fetcher: Callable[[], Fetch] | None = None
    is_direct: bool = True
    is_plain: bool = True
    bound: Callable[[], int] = unbounded
    is_finite: bool = True
    is_endless: bool = False
    is_counted: bool = True
    varies: bool = False
    has_effects: bool = False
    head: Callable[[int], Dataset] | None = None
    unbatched: Unbatched | None = None

    def tensor(self) -> tf.Tensor:
        if self.scope.xla:
            raise CannotLower("tf.data")
        return self.variant()

    @property
    def can_open(self) -> bool:
        return self.view is not None or (self.is_finite and not self.has_effects)

    def for_each(self, visit: Visit) -> None:
        """Visits each element in order, as a consumer with an iterator of its own does."""
        with self.scope.block(), self.scope.new_iterator():
            self.read(Mode.WHOLE)(visit, None)

    def read(self, mode: Mode) -> Reader:
        """Begins a pass, whose state lasts to the end of the enclosing block."""
        scope, own_site = self.scope, self.scope.site
        if self.view is not None and (self.is_direct or mode is Mode.WHOLE):
            reader = _in_order(scope, self.view())
        else:
            assert self.reader is not None
            reader = self.reader(mode)

        def run(visit: Visit, proceed: Proceed) -> None:
            callers_site = scope.site

            def visit_as_caller(element: Element) -> None:
                with scope.at(callers_site):
                    visit(element)

            with scope.block(), scope.at(own_site):
                reader(visit_as_caller, proceed)

        return run

    def open(self) -> View:
        if self.view is not None:
            return self.view()
        with self.scope.block():
            return gathered(self, self.read(Mode.WHOLE), self.bound)

    def bound_of_first(self, count: int) -> int:
        if count <= LARGEST_ORDINARY_COUNT or not self.is_finite:
            return count
        return min(count, self.bound())


def _in_order(scope: Scope, view: View) -> Reader:
    position = scope.cell(tf.zeros([], tf.int64))

    def run(visit: Visit, proceed: Proceed) -> None:
        def step() -> None:
            visit(view.at(position.value))
            position.value += 1

        scope.loop(both(lambda: position.value < view.length, proceed), step)

    return run


def gathered(
    dataset: Dataset, reader: Reader, bound: Callable[[], int], limit: tf.Tensor | None = None
) -> View:
    """The next `limit` elements of a pass over the dataset, or all of them, in buffers."""
    scope = dataset.scope
    with scope.block():
        stores = [buffers.new_collector(scope, spec, bound) for spec in dataset.specs]
        count = scope.cell(tf.zeros([], tf.int64))

        def store(element: Element) -> None:
            for buffer, component in zip(stores, element, strict=True):
                buffer.append(component, count.value)
            count.value += 1

        reader(store, None if limit is None else lambda: count.value < limit)
        for buffer in stores:
            buffer.finish()
    return View(
        count.value,
        lambda index: [buffer.at(index) for buffer in stores],
        lambda indices: [buffer.gather(indices) for buffer in stores],
    )


def first(dataset: Dataset, count: int) -> Dataset:
    """As `taken`, for a count that is known while tracing."""
    limit = tf.constant(count, tf.int64)
    if dataset.head is None or dataset.is_direct or not count:
        limited = taken(dataset, limit)
    else:
        limited = taken(dataset.head(count), limit, is_head=True)
    return dataclasses.replace(
        limited, is_finite=True, bound=lambda: max(dataset.bound_of_first(count), 1)
    )


def taken(dataset: Dataset, count: tf.Tensor, is_head: bool = False) -> Dataset:
    """The first `count` elements. `variant` is still that of them all."""
    scope = dataset.scope

    def view() -> View:
        with scope.undone_unless(count > 0):
            source = dataset.open()
        return dataclasses.replace(source, length=tf.minimum(source.length, count))

    def reader(mode: Mode) -> Reader:
        with scope.undone_unless(count > 0):
            source = dataset.read(mode if is_head else mode.stopping())
        so_far = scope.cell(tf.zeros([], tf.int64))

        def run(visit: Visit, proceed: Proceed) -> None:
            def take(element: Element) -> None:
                so_far.value += 1
                visit(element)

            source(take, both(lambda: so_far.value < count, proceed))

        return run

    has_view = dataset.view is not None and (dataset.is_direct or is_head)
    return dataclasses.replace(
        dataset,
        view=view if has_view else None,
        reader=reader,
        fetcher=dataset.fetcher if is_head else None,
        is_endless=False,
        head=None,
        unbatched=None,
    )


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
    if isinstance(variant, Dataset):
        return variant
    dataset = Dataset(
        scope,
        specs,
        lambda: variant,
        reader=lambda _: through_tf_data(dataset),
        is_direct=False,
        is_plain=False,
        is_finite=False,
        is_counted=False,
        varies=True,
        has_effects=True,
    )
    return dataset


def real_iterator(scope: Scope, dataset: tf.data.Dataset) -> tf.data.Iterator:
    # Tuning and rewriting a pipeline cost more than running it over one client's data.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    # Any rewrite copies a map that is used twice, and each copy starts its seeded ops afresh.
    options.experimental_optimization.noop_elimination = scope.has_seeded_ops
    return iter(dataset.with_options(options))


def through_tf_data(dataset: Dataset) -> Reader:
    """Begins a pass over the dataset's `variant`."""
    real = tf.data.experimental.from_variant(dataset.tensor(), tuple(dataset.specs))
    iterator = real_iterator(dataset.scope, real)

    def fetch() -> Fetched:
        optional = iterator.get_next_as_optional()
        return Fetched(optional.has_value(), lambda: list(optional.get_value()))

    return fetching(dataset.scope, fetch)


def fetching(scope: Scope, fetch: Fetch) -> Reader:
    more = scope.cell(tf.constant(True))

    def run(visit: Visit, proceed: Proceed) -> None:
        def step() -> None:
            more.value, value = fetch()
            scope.when(more.value, lambda: visit(value()))

        scope.loop(both(lambda: more.value, proceed), step)

    return run
