"""Writes a run's numbers as TensorBoard scalars, with TensorFlow alone."""

from __future__ import annotations

import os
import tempfile
import time
from typing import Any

from tfbackend import storage
from tfbackend.tools import metrics

FOLDER = "tensorboard"

_MAX_COPIED_BYTES = 32 << 10  # In a bucket, the rounds after so many bytes go to a new file.
_NOT_SCALARS = ("round", "failures", "eval_failures")


class ScalarWriter:
    """Keeps RUN/tensorboard equal to `metrics.jsonl`. A tag is the number's path in its line.

    The first update starts the folder afresh from the committed rounds. So a resumed run shows each
    round once, those from before `--tensorboard` was given too.
    """

    def __init__(self, run_path: storage.Path) -> None:
        self._run_path = run_path
        self._folder = storage.join(run_path, FOLDER)
        self._started, self._files = time.time_ns() // 10**9, 0
        self._writer: Any = None
        # A bucket has no append, so its file grows on the local disk and is copied over.
        self._spool = None if storage.is_local(run_path) else tempfile.TemporaryDirectory()
        self._local_folder = self._spool.name if self._spool else self._folder

    def update(self, record: metrics.Record) -> None:
        """Writes a committed round."""
        if self._writer is None:
            self._start(before=record["round"])
        self._write_scalars(record)
        self._writer.flush()
        if self._spool:
            local = os.path.join(self._local_folder, self._name)
            storage.copy_file(local, storage.join(self._folder, self._name))
            if os.path.getsize(local) > _MAX_COPIED_BYTES:
                self._writer.close()
                self._open_file()

    @property
    def _name(self) -> str:
        """TensorBoard reads the files in the order of their names."""
        return f"events.out.tfevents.{self._started}.{self._files:06d}.tfbackend"

    def _open_file(self) -> None:
        import tensorflow as tf

        self._files += 1
        self._writer = tf.io.TFRecordWriter(os.path.join(self._local_folder, self._name))
        self._write(file_version="brain.Event:2")

    def _start(self, before: int) -> None:
        from tfbackend.runs import reader

        for name in storage.list_names(self._folder):
            if name.endswith(".tfbackend"):
                storage.delete(storage.join(self._folder, name))
        os.makedirs(self._local_folder, exist_ok=True)
        self._open_file()
        # Tells a TensorBoard that is already open to drop what it read from the older file.
        self._write(session_log={"status": "START"})
        if before > 1:
            for record in reader.load_run(self._run_path).records[: before - 1]:
                self._write_scalars(record)

    def _write_scalars(self, record: metrics.Record) -> None:
        fields = {key: value for key, value in record.items() if key not in _NOT_SCALARS}
        values = [
            {"tag": metrics.name(path), "simple_value": number}
            for path, number in metrics.numbers(fields).items()
        ]
        self._write(step=record["round"], summary={"value": values})

    def _write(self, **fields: Any) -> None:
        import tensorflow as tf

        self._writer.write(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())
