"""Writes a run's predictions for a table, inline or as a Beam job."""

from __future__ import annotations

import dataclasses
import inspect
import logging
import os
import tempfile
from collections.abc import Sequence
from typing import Any

from tfbackend import errors, storage, waits
from tfbackend.beam_pipelines import runners
from tfbackend.data import fields, names
from tfbackend.data.options import DataOptions
from tfbackend.data.readers.read_context import TableFile
from tfbackend.rounds import arguments, worker_cache
from tfbackend.runs.reader import Run, load_run
from tfbackend.runtime import cores
from tfbackend.runtime.arguments import packing
from tfbackend.scoring import paths, table_files
from tfbackend.scoring.predictions import outputs
from tfbackend.scoring.predictions.features import FeatureReader
from tfbackend.scoring.predictions.model import TrainedModel
from tfbackend.scoring.predictions.steps import Steps
from tfbackend.scoring.table_options import TrainingTable

_LOGGER = logging.getLogger(__name__)

_NOTES_SHOWN = 20
_KEYWORD_ADVICE = {"runner": 'Give a runner as pipeline_options=["--runner=inline"].'}


@dataclasses.dataclass(frozen=True)
class Predictions:
    """What `predict` wrote.

    Attributes:
      path: The file.
      round: The round whose model was used.
      rows: How many rows the file has, as the table did.
      rows_without_prediction: How many of them have empty predictions.
      columns: The names of the columns that were added.
    """

    path: str
    round: int
    rows: int
    rows_without_prediction: int
    columns: Sequence[str]


def predict(
    run: Run | storage.Path,
    data: storage.Path | Sequence[storage.Path],
    out: storage.Path,
    *,
    round: int | str | None = None,
    pipeline_options: runners.Options = None,
    **data_options: Any,
) -> Predictions | None:
    """Writes each row of a table, in order, with the model's prediction as its last columns.

    Rows are read and preprocessed as in training. They need neither labels nor client ids.

    Args:
      run: A run from `load_run` or `run_rounds`, or its folder.
      data: Files, globs or folders.
      out: A file that ends in `.csv` or `.parquet`. It is replaced once the new one is whole.
      round: A number, "best" or "best:METRIC". By default, the last.
      pipeline_options: Beam's options or flags. Without any, this process does the work.
      **data_options: Fields of `DataOptions`, for a table that differs from training's.

    Returns:
      What was written, or `None` if Beam's `--dry_run` asked only for the job's check.

    Raises:
      InputError: The table does not fit the model, or rows cannot be kept aligned.
      RunError: The model fails on a row, or the job does.
    """
    parameters = inspect.signature(predict).parameters
    given = arguments.data_options("predict", data_options, _KEYWORD_ADVICE, parameters)
    patterns = _patterns(data)
    table_files.check_path(out)
    run = run if isinstance(run, Run) else load_run(run)
    number = run.round_number(round)
    model = _model(run, number)
    training = TrainingTable.of(run, number)
    _explain(run, training, given)
    features = _feature_reader(model, training, given)
    suffixes = outputs.suffixes(model.predictor.prediction_type)
    steps = Steps(storage.absolute(out), "", training, given, features, suffixes)
    if not pipeline_options or runners.is_inline(pipeline_options):
        summary = _run_inline(steps, patterns, model)
    elif (found := _run_on_beam(steps, patterns, model, pipeline_options)) is None:
        return None
    else:
        summary = found
    _report(summary, suffixes)
    counts = summary["rows"], summary["rows_without_prediction"]
    return Predictions(os.fspath(out), number, *counts, summary["columns"])


def _patterns(data: Any) -> list[storage.Path]:
    patterns = list(data) if isinstance(data, list | tuple) else [data]
    if not patterns or not all(isinstance(path, str | os.PathLike) for path in patterns):
        raise errors.InputError(
            f"predict reads files, globs or folders, not {names.quoted(data)}. Save the rows as "
            "CSV or Parquet, and give the path."
        )
    return patterns


def _model(run: Run, number: int) -> TrainedModel:
    package = run.package
    predictor = worker_cache.row_predictor(package)
    assert package.state_type is not None
    state = packing.pack_value(run.state(number), package.state_type)
    weights = worker_cache.run_graph(package, "get_model_weights", state)
    return TrainedModel(package, predictor, weights)


def _explain(run: Run, training: TrainingTable, given: DataOptions) -> None:
    if run.package.client_state_type is not None:
        _LOGGER.warning(
            "This run keeps state at its clients. The predictions are those of the server's "
            "model, and use nothing that a client keeps for itself."
        )
    if training.is_python_object:
        _LOGGER.warning(
            "This run was trained on a Python object, so the table must hold the values that the "
            "object gave: whatever its code did to them is not done here."
        )
    for name in ("batch_size", "split"):
        if getattr(given, name) not in (None, training.options.get(name)):
            _LOGGER.warning("--%s changes nothing here, since each row is predicted alone.", name)


def _feature_reader(
    model: TrainedModel, training: TrainingTable, given: DataOptions
) -> FeatureReader:
    predictor, declared = model.predictor, fields.declared(model.package.client_type, None)
    for number, row_type in zip(predictor.fields, predictor.row_types, strict=True):
        declared[number] = fields.Field(declared[number].path, row_type, row_type.shape)
    declared = training.with_columns(declared, given)
    return FeatureReader(declared, list(predictor.fields), training.options.get("columns", ()))


def _find(steps: Steps, patterns: Sequence[storage.Path]) -> list[TableFile]:
    notes: list[str] = []
    files = paths.find_tables(patterns, steps.out, steps.training.sources, notes)
    _log(notes)
    return files


def _run_inline(
    steps: Steps, patterns: Sequence[storage.Path], model: TrainedModel
) -> dict[str, Any]:
    files = _find(steps, patterns)
    # In a bucket, this process would upload the pieces only to download them.
    local = steps.out if storage.is_local(steps.out) else os.path.join(tempfile.gettempdir(), "out")
    with waits.on("Predicting"), paths.scratch_beside(local) as scratch:
        steps = dataclasses.replace(steps, scratch=scratch)
        pieces = (piece for numbered in enumerate(files) for piece in steps.cut(*numbered))
        steps.join(steps.predict(piece, model, cores.core_count()) for piece in pieces)
        return steps.summary()


def _run_on_beam(
    steps: Steps, patterns: Sequence[storage.Path], model: TrainedModel, options: runners.Options
) -> dict[str, Any] | None:
    from tfbackend.beam_pipelines import launcher
    from tfbackend.scoring.predictions import job

    with launcher.Launcher(options) as runner:
        table = next(filter(storage.is_local, patterns), patterns[0])
        runner.check_reach({"table": table, "output": steps.out})
        threads = runner.parallelism(rows=0, shards=None).threads
        if runner.is_dry_run:
            write = job.WritePredictions(steps, threads)
            runner.dry_run(runner.pipeline(lambda pipeline: pipeline | write))
            return None
        files = _find(steps, patterns)
        with waits.on("Predicting"), paths.scratch_beside(steps.out) as scratch:
            steps = dataclasses.replace(steps, scratch=scratch)
            job.stage(steps, files, model)
            runner.run(lambda pipeline: pipeline | job.WritePredictions(steps, threads))
            return steps.summary()


def _report(summary: dict[str, Any], suffixes: Sequence[str]) -> None:
    _log(summary["notes"])
    if summary["columns"] != outputs.column_names(suffixes, taken=()):
        _LOGGER.warning(
            "The table has a column of predictions already, so the new ones start at %r.",
            summary["columns"][0],
        )
    if summary["rows_without_prediction"]:
        _LOGGER.warning(
            "%s of the rows got no prediction. The first is %s. Each lacks a cell that the model "
            "needs, which --fill_empty can supply, or has a value that the model fails on and "
            "that training filters out.",
            f"{summary['rows_without_prediction']:,}",
            summary["first_left_out"],
        )


def _log(notes: Sequence[str]) -> None:
    for note in notes[:_NOTES_SHOWN]:
        _LOGGER.warning("%s", note)
    if len(notes) > _NOTES_SHOWN:
        _LOGGER.warning("There are %d more such notes.", len(notes) - _NOTES_SHOWN)
