"""Writes TensorBoard's event files, on the local disk or in a bucket, with TensorFlow alone."""

import os
import tempfile
import time
from typing import Any

from tfbackend import storage

_MAX_COPIED_BYTES = 32 << 10  # In a bucket, the events after so many bytes go to a new file.


class EventWriter:
    """Adds events to new files in `folder`, whose names end in `suffix`."""

    def __init__(self, folder: str, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        self._started, self._files = f"{seconds}.{nanoseconds:09d}", 0
        self._writer: Any = None
        # A bucket has no append, so its file grows on the local disk and is copied over.
        self._spool = None if storage.is_local(folder) else tempfile.TemporaryDirectory()
        self._local_folder = self._spool.name if self._spool else folder

    def write(self, **fields: Any) -> None:
        """Adds an `Event` with these fields."""
        import tensorflow as tf

        if self._writer is None:
            self._files += 1
            os.makedirs(self._local_folder, exist_ok=True)
            self._writer = tf.io.TFRecordWriter(os.path.join(self._local_folder, self._name))
            self.write(file_version="brain.Event:2")
        self._writer.write(tf.compat.v1.Event(wall_time=time.time(), **fields).SerializeToString())

    def flush(self) -> None:
        """Lets readers see what has just been written."""
        self._writer.flush()
        if self._spool:
            local = os.path.join(self._local_folder, self._name)
            storage.copy_file(local, storage.join(self._folder, self._name))
            if os.path.getsize(local) > _MAX_COPIED_BYTES:
                self._writer.close()
                self._writer = None
                os.remove(local)

    @property
    def _name(self) -> str:
        """TensorBoard reads the files in the order of their names."""
        return f"events.out.tfevents.{self._started}.{self._files:06d}.{self._suffix}"
