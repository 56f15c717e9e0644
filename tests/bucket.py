"""A Beam filesystem in memory that, like a bucket, has no folders, append or rename."""

import io
import time
import uuid

from apache_beam.io import filesystem


class _Upload(io.BytesIO):
    """An object appears only when its upload is closed."""

    def __init__(self, path):
        super().__init__()
        self._path = path

    def close(self):
        if not self.closed:
            Bucket.objects[self._path] = (self.getvalue(), time.time())
        super().close()


class _Download(io.BytesIO):
    def read(self, size=-1):
        data = super().read(size)
        Bucket.bytes_read += len(data)
        return data


class Bucket(filesystem.FileSystem):
    """Beam finds it by its being a subclass."""

    objects = {}  # noqa: RUF012 - Beam makes a new instance for each call.
    bytes_read = 0

    @classmethod
    def new_folder(cls):
        return f"{cls.scheme()}://{uuid.uuid4().hex}"

    @classmethod
    def scheme(cls):
        return "memorybucket"

    def join(self, basepath, *paths):
        return "/".join([basepath.rstrip("/"), *paths])

    def split(self, path):
        return tuple(path.rsplit("/", 1))

    def mkdirs(self, path):
        """There are no folders to make."""

    def has_dirs(self):
        return False

    def _list(self, dir_or_prefix):
        return [
            self.metadata(path) for path in list(self.objects) if path.startswith(dir_or_prefix)
        ]

    def create(self, path, mime_type=None, compression_type=None):
        return _Upload(path)

    def open(self, path, mime_type=None, compression_type=None):
        return _Download(self.objects[path][0])

    def copy(self, source_file_names, destination_file_names):
        raise OSError("This bucket cannot copy.")

    def rename(self, source_file_names, destination_file_names):
        raise OSError("This bucket cannot rename.")

    def exists(self, path):
        return path in self.objects

    def size(self, path):
        return len(self.objects[path][0])

    def last_updated(self, path):
        return self.objects[path][1]

    def checksum(self, path):
        return str(hash(self.objects[path][0]))

    def metadata(self, path):
        return filesystem.FileMetadata(path, self.size(path), self.last_updated(path))

    def delete(self, paths):
        for path in paths:
            del self.objects[path]
