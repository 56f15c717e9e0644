"""Calls a trained model on many rows, on every core, and finds the row on which it fails."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfbackend import errors, storage
from tfbackend.graphs.columns import Column
from tfbackend.language import types
from tfbackend.mapreduce.package import Package
from tfbackend.mapreduce.row_predictions import RowPredictor
from tfbackend.mapreduce.row_predictions.features import tensor_types
from tfbackend.rounds import npz, worker_cache
from tfbackend.runtime import cores
from tfbackend.scoring.predictions import outputs

# One call's limits: in rows, and in the bytes of their predictions.
_MAX_CALL_ROWS = 2048
_MAX_CALL_BYTES = 4 << 20

_PACKAGE, _WEIGHTS = "package", "weights.npz"


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedModel:
    """A package's predictor, with the weights of one round. Threads may share it."""

    package: Package
    predictor: RowPredictor
    weights: Sequence[np.ndarray]

    def save(self, folder: str) -> None:
        """Writes what a worker needs, which then does not have to reach the run."""
        self.package.save(storage.join(folder, _PACKAGE))
        storage.write_pieces(storage.join(folder, _WEIGHTS), npz.pieces(self.weights))

    @classmethod
    def load(cls, folder: str) -> TrainedModel:
        """The model in a folder that is never written again. A process reads it once."""
        package = worker_cache.PackageRef(storage.join(folder, _PACKAGE), None, folder).package
        return cls(package, worker_cache.row_predictor(package), _read_weights(folder))

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The columns of the predictions, which are named by their positions."""
        return self._as_batch([Column.of(leaf, []) for leaf in self._output_types]).schema

    def predict(
        self, features: Sequence[Column], place: Callable[[int], str], threads: int
    ) -> Iterator[pa.RecordBatch]:
        """Yields the predictions for one or more rows, in order. `place` names a row that fails.

        One that fails gets nulls instead, if training's filters would have kept it from the model.
        """
        count = len(features[0])
        call = functools.partial(self._predict_window, features, place)
        first_rows = (call(row, row + 1) for row in range(count))
        row_bytes = next((row.nbytes for row in first_rows if not row[0].null_count), 0)
        step = int(np.clip(_MAX_CALL_BYTES // (row_bytes + 1), 1, _MAX_CALL_ROWS))
        windows = [(start, min(start + step, count)) for start in range(0, count, step)]
        for first in range(0, len(windows), threads):
            yield from _on_threads(call, windows[first : first + threads])

    # Not a closure: one that calls itself would hold the rows until the next full collection.
    def _predict_window(
        self, features: Sequence[Column], place: Callable[[int], str], start: int, stop: int
    ) -> pa.RecordBatch:
        try:
            rows = [column.window(start, stop) for column in features]
            return self._as_batch(self.predictor(self.weights, rows))
        except errors.RunError as error:
            cause = str(error) if str(error).isprintable() else repr(str(error))
        if stop - start > 1:
            halves = itertools.pairwise((start, (start + stop) // 2, stop))
            return pa.concat_batches([self._predict_window(features, place, *h) for h in halves])
        if not self.predictor.filters.leave_out([column[start] for column in features]):
            raise errors.RunError(f"{place(start)}: the model fails on this row. {cause}")
        return outputs.nulls(1, self.schema)

    @functools.cached_property
    def _output_types(self) -> list[types.TensorType]:
        return tensor_types(self.predictor.prediction_type)

    def _as_batch(self, predictions: Sequence[Column]) -> pa.RecordBatch:
        by_output = map(outputs.arrays, predictions, self._output_types)
        arrays = [array for output in by_output for array in output]
        return pa.record_batch(arrays, list(map(str, range(len(arrays)))))


@functools.lru_cache(maxsize=1)
def _read_weights(folder: str) -> list[np.ndarray]:
    return npz.loads(storage.read_bytes(storage.join(folder, _WEIGHTS)))


def _on_threads(
    call: Callable[[int, int], pa.RecordBatch], windows: Sequence[tuple[int, int]]
) -> list[pa.RecordBatch]:
    return cores.on_threads(lambda number: call(*windows[number]), len(windows))
