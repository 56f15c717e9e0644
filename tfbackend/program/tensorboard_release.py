"""Released values as TensorBoard's scalars and histograms."""

import operator
import os
import uuid
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tfbackend import storage
from tfbackend.program import event_files, waiting
from tfbackend.program.named_leaves import named_leaves
from tfbackend.program.references import materialize_value
from tfbackend.program.release import ReleaseManager

_BUCKETS = 30  # As in `tf.summary.histogram`.


class TensorBoardReleaseManager(ReleaseManager[Any, int]):
    """Writes each number as a scalar and each array as a histogram, with the key as the step.

    A tag is a leaf's path, such as `train/loss`. A leaf that is not numeric is left out, with one
    warning in the log. Writing does not need the `tensorboard` package.

    Args:
      summary_dir: The folder, on the local disk or in a bucket.
    """

    def __init__(self, summary_dir: storage.Path) -> None:
        folder = os.fsdecode(summary_dir)
        if not folder:
            raise ValueError("summary_dir must not be empty. For the working directory, pass '.'.")
        if storage.is_local(folder):
            os.makedirs(folder, exist_ok=True)
        self._events = event_files.EventWriter(folder, suffix=uuid.uuid4().hex[:8])
        self._left_out: set[str] = set()
        self._turns = waiting.Turns()

    async def release(self, value: Any, key: int) -> None:
        step = operator.index(key)
        async with self._turns.next():
            summaries = []
            for path, leaf in named_leaves(await materialize_value(value)):
                tag = "/".join(path)
                if (numbers := _numbers(leaf)) is not None:
                    summaries.append(_summary(tag, numbers))
                elif tag not in self._left_out:
                    self._left_out.add(tag)
                    logging.warning("TensorBoard gets no %r, which is not numeric.", tag)
            for summary in summaries:
                self._events.write(step=step, summary={"value": [summary]})
            if summaries:
                self._events.flush()


def _numbers(leaf: Any) -> np.ndarray | None:
    if isinstance(leaf, tf.data.Dataset):
        parts = [_numbers(part) for element in leaf for part in tf.nest.flatten(element)]
        flat = [part.ravel() for part in parts if part is not None]
        return np.concatenate([np.zeros(0), *flat]) if len(flat) == len(parts) else None
    array = np.asarray(leaf)
    return array.astype(np.float64) if np.can_cast(array.dtype, np.float64) else None


def _summary(tag: str, numbers: np.ndarray) -> dict[str, Any]:
    """The `Summary.Value` that `tf.summary` would write."""
    if numbers.ndim:
        kind, tensor = "histogram", _histogram(numbers)
    else:
        with np.errstate(over="ignore"):
            kind, tensor = "scalar", numbers.astype(np.float32)
    return {
        "tag": tag or f"{kind}_summary",
        "metadata": {"plugin_data": {"plugin_name": f"{kind}s"}},
        "tensor": tf.make_tensor_proto(tensor),
    }


def _histogram(numbers: np.ndarray) -> np.ndarray:
    """A row of left edge, right edge and count for each bucket. Only finite numbers count."""
    finite = numbers[np.isfinite(numbers)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    width = (high - low) / _BUCKETS
    indices = np.floor((finite - low) / width) if width else np.full(finite.size, _BUCKETS)
    counts = np.bincount(np.minimum(indices, _BUCKETS - 1).astype(np.int64), minlength=_BUCKETS)
    edges = np.linspace(low, high, _BUCKETS + 1)
    return np.column_stack([edges[:-1], edges[1:], counts])
