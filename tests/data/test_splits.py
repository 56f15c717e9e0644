import numpy as np
import pytest

from tests.data.clients import rows_of
from tfbackend import errors
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import read_context

TABLE = "n,label\n" + "".join(f"{n},{n // 500}\n" for n in range(5000))
ROWS = rows_of(n=np.int32, label=np.int32)
BY_LABEL = {"split": "dirichlet", "num_clients": 20, "label_column": "label"}


def share_of_commonest_label(clients):
    commonest = [np.bincount([label for _, label in rows]).max() for rows in clients.values()]
    return sum(commonest) / 5000


def test_iid_clients_are_even_in_size_and_in_labels(load):
    clients = load(TABLE, ROWS, split="iid", num_clients=12)
    assert list(clients) == [f"{n:02}" for n in range(12)]
    assert {len(rows) for rows in clients.values()} == {416, 417}
    assert sorted(n for rows in clients.values() for n, _ in rows) == list(range(5000))
    assert share_of_commonest_label(clients) < 0.12


def test_alpha_sets_how_skewed_the_labels_are(load):
    skewed, mixed = (load(TABLE, ROWS, **BY_LABEL, alpha=alpha) for alpha in (0.02, 100))
    assert sorted(n for rows in skewed.values() for n, _ in rows) == list(range(5000))
    assert share_of_commonest_label(skewed) > 0.6
    assert share_of_commonest_label(mixed) < 0.2


@pytest.mark.parametrize("options", [{"split": "iid", "num_clients": 7}, BY_LABEL])
def test_a_split_follows_from_its_seed_alone(load, monkeypatch, options):
    first = load(TABLE, ROWS, **options)
    monkeypatch.setattr(read_context, "CHUNK_BYTES", 5000)
    assert load(TABLE, ROWS, **options) == first
    assert load(TABLE, ROWS, **options, split_seed=1) != first


def test_clients_that_get_no_rows_are_reported(load, caplog):
    assert len(load("n,label\n1,1\n2,2\n", ROWS, split="iid", num_clients=5)) == 2
    assert "3 of the 5 clients got no rows" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "iid"}, "needs --num_clients"),
        ({"num_clients": 3}, "need --split"),
        ({"split": "iid", "num_clients": 3, "client_column": "user"}, "not both"),
        ({"split": "dirichlet", "num_clients": 3}, "--label_column"),
        (BY_LABEL | {"alpha": 0}, "--alpha"),
        ({"encoding": "rot13"}, "--encoding"),
        ({"delimiter": ":\n"}, "--delimiter"),
        ({"batch_size": 0}, "--batch_size"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(errors.InputError, match=message):
        DataOptions(**options)
