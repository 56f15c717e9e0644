"""Ways to take a pass over a dataset a step at a time, and to begin it again."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from tfbackend.graphs.lowering.scope import Cell, Scope
from tfbackend.graphs.lowering.sequences import (
    Dataset,
    Element,
    Fetch,
    Fetched,
    Mode,
    Reader,
    Visit,
)


class Restartable:
    """A paused pass over a plain dataset. A later pass can take its place, even inside a loop.

    Unless `begins` is true, it only holds that place, and must be restarted before it is read.
    """

    def __init__(self, dataset: Dataset, begins: tf.Tensor) -> None:
        self._dataset, self._site = dataset, dataset.scope.site
        with dataset.scope.undone_unless(begins):
            self.reader, self._cells = self._begin()

    def restart(self) -> None:
        scope = self._dataset.scope
        with scope.block(), scope.at(self._site):
            for cell, fresh in zip(self._cells, self._begin()[1], strict=True):
                cell.value = fresh.value

    def _begin(self) -> tuple[Reader, list[Cell]]:
        with self._dataset.scope.new_cells() as cells:
            reader = self._dataset.read(Mode.PAUSED)
        return reader, cells


def pull(scope: Scope, reader: Reader, visit: Visit) -> tf.Tensor:
    """Visits the next element, and says whether there was one."""
    with scope.block():
        found = scope.cell(tf.constant(False))

        def take(element: Element) -> None:
            found.value = tf.constant(True)
            visit(element)

        reader(take, lambda: ~found.value)
        return found.value


class Held:
    """Carries one element out of the loop that computes it."""

    def __init__(self, scope: Scope, specs: Sequence[tf.TensorSpec]) -> None:
        self._cells = [
            scope.cell(tf.zeros(_smallest(spec.shape), spec.dtype), spec.shape) for spec in specs
        ]

    def put(self, element: Element) -> None:
        for cell, component in zip(self._cells, element, strict=True):
            cell.value = component

    def get(self) -> Element:
        return [cell.value for cell in self._cells]


def _smallest(shape: tf.TensorShape) -> list[int]:
    return [] if shape.rank is None else [size or 0 for size in shape]


def iterate(dataset: Dataset) -> Fetch:
    """Begins a pass as an iterator does."""
    scope = dataset.scope
    if dataset.is_direct:
        view = dataset.open()
        position = scope.cell(tf.zeros([], tf.int64))

        def fetch_by_index() -> Fetched:
            index = position.value
            position.value += 1
            return Fetched(index < view.length, lambda: view.at(tf.identity(index)))

        return fetch_by_index
    if dataset.fetcher is not None:
        return dataset.fetcher()
    reader = dataset.read(Mode.PAUSED)

    def fetch() -> Fetched:
        with scope.block():
            held = Held(scope, dataset.specs)
            has_value = pull(scope, reader, held.put)
        return Fetched(has_value, lambda: list(map(tf.identity, held.get())))

    return fetch
