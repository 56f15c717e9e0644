"""Which of a client's batches rebuild its local variables, and which are used after that."""

import numbers
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfbackend.graphs import canonical

ReconstructionDatasetSplitFn = Callable[[tf.data.Dataset], tuple[tf.data.Dataset, tf.data.Dataset]]

_plain = tf.autograph.experimental.do_not_convert


def build(
    recon_epochs: int = 1,
    recon_steps_max: int | None = None,
    post_recon_epochs: int = 1,
    post_recon_steps_max: int | None = None,
    split_dataset: bool = False,
) -> ReconstructionDatasetSplitFn:
    """See `ReconstructionModel.build_dataset_split_fn`."""
    _check_passes("recon", recon_epochs, recon_steps_max)
    _check_passes("post_recon", post_recon_epochs, post_recon_steps_max)

    def part(dataset: Any, index: int, epochs: int, steps: int | None) -> tf.data.Dataset:
        dataset = _alternate(dataset, index) if split_dataset else dataset
        dataset = dataset if epochs == 1 else dataset.repeat(epochs)
        return dataset if steps is None else dataset.take(steps)

    def dataset_split_fn(client_dataset: tf.data.Dataset) -> tuple[Any, Any]:
        if split_dataset:
            limits = (
                _limit(recon_epochs, recon_steps_max),
                _limit(post_recon_epochs, post_recon_steps_max),
            )
            client_dataset = _in_one_order(client_dataset, -1 if -1 in limits else 2 * max(limits))
        return (
            part(client_dataset, 0, recon_epochs, recon_steps_max),
            part(client_dataset, 1, post_recon_epochs, post_recon_steps_max),
        )

    return dataset_split_fn


def apply(split_fn: Callable[[Any], Any], dataset: tf.data.Dataset) -> tuple[Any, Any]:
    """Calls a user's function, and checks what it returns."""
    pair = split_fn(dataset)
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    if not is_pair or not all(isinstance(part, tf.data.Dataset) for part in pair):
        raise TypeError(
            "`dataset_split_fn` must return two datasets, one for reconstruction and one for "
            f"what follows it; got {pair!r}."
        )
    return pair[0], pair[1]


def _limit(epochs: int, steps: int | None) -> int:
    return 0 if epochs == 0 else -1 if steps is None else steps


def _in_one_order(dataset: tf.data.Dataset, limit: int) -> tf.data.Dataset:
    """Or a shuffle would deal each phase its own order, and some batches would go to both.

    The kernel stores nothing for a dataset whose passes are all the same.
    """
    cached = dataset.take(limit).cache(name=canonical.FILLED_CACHE)
    return cached.take(cached.reduce(tf.zeros([], tf.int64), _plain(lambda count, _: count + 1)))


def _alternate(dataset: tf.data.Dataset, index: int) -> tf.data.Dataset:
    """`Dataset.shard` would give the same, but stays on tf.data."""
    own = dataset.enumerate().filter(_plain(lambda position, _: tf.equal(position % 2, index)))
    return own.map(_plain(lambda _, batch: batch))


def _check_passes(phase: str, epochs: Any, steps: Any) -> None:
    """As in tf.data, -1 or None is no limit. One of the two must be a limit."""
    for name, value in ((f"{phase}_epochs", epochs), (f"{phase}_steps_max", steps)):
        if value is not None and not isinstance(value, numbers.Integral):
            raise TypeError(f"`{name}` must be an integer; got {value!r}.")
        if value is not None and value < -1:
            raise ValueError(f"`{name}` must not be negative; got {value}.")
    if epochs in (None, -1) and steps in (None, -1):
        raise ValueError(
            f"With `{phase}_epochs={epochs}`, a client would never finish. Give a number of "
            f"epochs, or `{phase}_steps_max`."
        )
