import pytest

from tests.data import clients


@pytest.fixture
def load(tmp_path):
    """Saves text or bytes as a table, and gives its clients as a program would get them."""

    def save_and_read(contents, client_type, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return clients.read_tables(path, tmp_path / "store", client_type, **options)

    return save_and_read
