"""Storage and the commands, on a real S3 server and a GCS emulator."""

import pytest

from tests.test_storage import TestAnywhere, TestInABucket, impatient, root  # noqa: F401


@pytest.fixture(params=["s3", "gcs"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def new_folder(server):
    return server.new_folder()
