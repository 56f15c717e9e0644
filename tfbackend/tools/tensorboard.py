"""Writes a run's numbers as TensorBoard scalars, with TensorFlow alone."""

from __future__ import annotations

from tfbackend import storage
from tfbackend.program import event_files
from tfbackend.tools import metrics

FOLDER = "tensorboard"

_SUFFIX = "tfbackend"
_NOT_SCALARS = ("round", "failures", "eval_failures")


class ScalarWriter:
    """Keeps RUN/tensorboard equal to `metrics.jsonl`. A tag is the number's path in its line.

    The first update starts the folder afresh from the committed rounds. So a resumed run shows each
    round once, those from before `--tensorboard` was given too.
    """

    def __init__(self, run_path: storage.Path) -> None:
        self._run_path = run_path
        self._folder = storage.join(run_path, FOLDER)
        self._events = event_files.EventWriter(self._folder, _SUFFIX)
        self._has_started = False

    def update(self, record: metrics.Record) -> None:
        """Writes a committed round."""
        if not self._has_started:
            self._start(before=record["round"])
        self._write_scalars(record)
        self._events.flush()

    def _start(self, before: int) -> None:
        from tfbackend.runs import reader

        for name in storage.list_names(self._folder):
            if name.endswith(f".{_SUFFIX}"):
                storage.delete(storage.join(self._folder, name))
        self._has_started = True
        # Tells a TensorBoard that is already open to drop what it read from the older file.
        self._events.write(session_log={"status": "START"})
        if before > 1:
            for record in reader.load_run(self._run_path).records[: before - 1]:
                self._write_scalars(record)

    def _write_scalars(self, record: metrics.Record) -> None:
        fields = {key: value for key, value in record.items() if key not in _NOT_SCALARS}
        values = [
            {"tag": metrics.name(path), "simple_value": number}
            for path, number in metrics.numbers(fields).items()
        ]
        self._events.write(step=record["round"], summary={"value": values})
