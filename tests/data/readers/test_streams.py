"""A failure of the disk or the bucket is not taken for damage to the table."""

import contextlib
import io
import os

import numpy as np
import pandas as pd
import pytest

from tfbackend import errors, storage
from tfbackend.data import discovery
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import parquet, tables
from tfbackend.data.readers.read_context import ReadContext
from tfbackend.storage import retries

_NOBODY = 65534


def read(file):
    return list(tables.read(ReadContext(file, DataOptions())))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "t.csv").write_text("user,n\na,1\n")
    return discovery.find([tmp_path / "t.csv"], [])[0]


@contextlib.contextmanager
def without_privileges():
    """Root may read any file."""
    user = os.geteuid()
    os.seteuid(user or _NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("save", ["to_csv", "to_excel", "to_parquet"])
def test_a_connection_that_is_lost_midway_is_named(s3, monkeypatch, save):
    contents, path = io.BytesIO(), storage.join(s3.new_folder(), "table")
    cells = [np.random.default_rng(seed).bytes(10_000).hex() for seed in range(80)]
    getattr(pd.DataFrame({"text": cells}), save)(contents, index=False)
    storage.write_bytes(path, contents.getvalue())
    (file,) = discovery.find([path], [])
    monkeypatch.setattr(retries, "PATIENCE_SECONDS", 0)
    # The first request passes, so the format's own library meets the failure.
    with s3.relay.cutting((256 << 10) + 10_000), pytest.raises(ConnectionError, match="answered"):
        read(file)
    with s3.away(), pytest.raises(ConnectionError, match="answered"):
        parquet.divide(file, task_bytes=1000)
    assert sum(len(chunk.rows) for chunk in read(file)) == 80


def test_a_refusal_is_named(file):
    os.chmod(file.path, 0)
    message = r"t\.csv: the right to read it is refused\. Permission denied"
    with without_privileges(), pytest.raises(errors.InputError, match=message):
        read(*parquet.divide(file, task_bytes=1))


def test_a_file_that_has_gone_is_named(file):
    os.remove(file.path)
    with pytest.raises(errors.InputError, match=r"t\.csv: it was listed, but is not there"):
        read(file)
