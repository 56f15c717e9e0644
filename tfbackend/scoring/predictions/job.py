"""Runs the steps as one Beam job. Its elements name files; no row goes through the runner."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence

import apache_beam as beam
from apache_beam.utils import shared

from tfbackend import storage
from tfbackend.data.readers.read_context import TableFile
from tfbackend.scoring.predictions.model import TrainedModel
from tfbackend.scoring.predictions.steps import Piece, Predicted, Steps


class WritePredictions(beam.PTransform):
    """Writes the output, from what `stage` has put in the scratch folder."""

    def __init__(self, steps: Steps, threads: int) -> None:
        super().__init__()
        self._steps = steps
        self._threads = threads

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        steps = self._steps
        # Each reshuffle lets the runner spread what one worker has listed over all of them.
        return (
            pipeline
            | "Start" >> beam.Create([_files_path(steps)])
            | "ListFiles" >> beam.FlatMap(_load_files)
            | "SpreadFiles" >> beam.Reshuffle()
            | "Cut" >> beam.FlatMapTuple(steps.cut)
            | "SpreadPieces" >> beam.Reshuffle()
            | "Predict" >> beam.ParDo(_Predict(steps, self._threads))
            | "Gather" >> beam.combiners.ToList()
            | "Join" >> beam.Map(steps.join)
        )


def stage(steps: Steps, files: Sequence[TableFile], model: TrainedModel) -> None:
    """Writes the model and the list of files, so that the job's graph holds neither."""
    model.save(steps.scratch)
    listed = json.dumps([dataclasses.asdict(file) for file in files])
    storage.write_bytes(_files_path(steps), listed.encode())


class _Predict(beam.DoFn):
    """Loads the model once in each process."""

    def __init__(self, steps: Steps, threads: int) -> None:
        self._steps = steps
        self._threads = threads
        self._handle = shared.Shared()

    def process(self, piece: Piece) -> Iterator[Predicted]:
        model = self._handle.acquire(lambda: TrainedModel.load(self._steps.scratch))
        yield self._steps.predict(piece, model, self._threads)


def _files_path(steps: Steps) -> str:
    return storage.join(steps.scratch, "files.json")


def _load_files(path: str) -> Iterator[tuple[int, TableFile]]:
    return enumerate(TableFile(**file) for file in json.loads(storage.read_bytes(path)))
