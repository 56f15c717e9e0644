import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.simulation import published_files
from tfbackend import errors
from tfbackend.beam_pipelines import partition
from tfbackend.runtime import endings
from tfbackend.simulation.datasets import cifar100, downloads, emnist, stackoverflow
from tfbackend.tools import main

datasets = tff.simulation.datasets

PROGRAM = """
import keras
import tensorflow as tf
import tfbackend as tff

def flatten(batch):
    return tf.reshape(1 - batch["pixels"], [-1, 784]), batch["label"]

train, _ = tff.simulation.datasets.emnist.load_data(cache_dir={cache!r})
batched = train.preprocess(lambda rows: rows.batch(2).map(flatten))
model = keras.Sequential([keras.Input([784]), keras.layers.Dense(10, "softmax")])
process = tff.learning.algorithms.build_weighted_fed_avg(
    lambda: tff.learning.models.from_keras_model(
        model, keras.losses.SparseCategoricalCrossentropy(), batched.element_type_structure
    ),
    tff.learning.optimizers.build_sgdm(0.01),
)
"""


@pytest.fixture(autouse=True)
def no_host(monkeypatch):
    monkeypatch.setattr(downloads, "BASE_URL", "http://127.0.0.1:1")


def test_clients_have_their_rows_in_order(tmp_path):
    written = published_files.write(tmp_path, "emnist_all", sizes=(130, 0))["all_test"]
    _, test = emnist.load_data(only_digits=False, cache_dir=tmp_path)
    assert test.client_ids == sorted(written)
    for client, rows in written.items():
        dataset = test.create_tf_dataset_for_client(client)
        assert endings.of(dataset) is endings.Ending.SURE
        np.testing.assert_equal([dict(row) for row in dataset.as_numpy_iterator()], rows)
    with pytest.raises(TypeError, match="Pass a folder as cache_dir"):
        emnist.load_data(str(tmp_path))


def test_the_synthetic_images_are_nearest_to_their_own_kind():
    for module, key in ((emnist, "pixels"), (cifar100, "image")):
        data = module.get_synthetic()
        a, b = (next(d.batch(10).as_numpy_iterator()) for d in data.datasets(seed=0))
        ours, theirs = (np.float32(side[key]).reshape(len(side[key]), -1) for side in (a, b))
        distances = np.linalg.norm(ours[:, np.newaxis] - theirs, axis=-1)
        assert distances.min() > 0
        np.testing.assert_equal(b["label"][distances.argmin(axis=1)], a["label"])


def test_the_synthetic_counts_are_those_of_the_synthetic_posts():
    rows = list(stackoverflow.get_synthetic().create_tf_dataset_from_all_clients())
    for counts, column, separator in (
        (stackoverflow.get_synthetic_word_counts(), "tokens", " "),
        (stackoverflow.get_synthetic_tag_counts(), "tags", "|"),
    ):
        parts = [part for row in rows for part in row[column].numpy().decode().split(separator)]
        assert dict(counts) == {part: parts.count(part) for part in parts}
        assert list(counts.values()) == sorted(counts.values(), reverse=True)


def test_a_mixture_has_its_odds_and_can_be_traced():
    def share_of_ones(seed):
        ones, zeros = (tf.data.Dataset.from_tensors(n).repeat(2000) for n in (1.0, 0.0))
        mixed = datasets.build_dataset_mixture(ones, zeros, 0.25, seed)
        return tf.reduce_mean(mixed.batch(2000).get_single_element())

    traced = tff.tensorflow.computation(lambda: share_of_ones(3))
    assert [share_of_ones(3).numpy(), traced()] == pytest.approx([0.25, 0.25], abs=0.04)


def test_mixing_refuses_what_it_cannot_do():
    data = datasets.TestClientData({"a": {"y": [1, 2]}})
    rows = data.create_tf_dataset_for_client("a")
    with pytest.raises(ValueError, match="from 0 to 1; got nan"):
        datasets.build_dataset_mixture(rows, rows, float("nan"))
    with pytest.raises(TypeError, match="one structure and the same dtypes"):
        datasets.build_dataset_mixture(rows, tf.data.Dataset.range(2), 0.5)
    with pytest.raises(KeyError, match=r"keys are \['y'\]"):
        datasets.build_single_label_dataset(rows, "label", 1)
    with pytest.raises(ValueError, match="before batching"):
        datasets.build_single_label_dataset(rows.batch(2), "y", 1)
    with pytest.raises(ValueError, match="client_dataset_size must be at least 1"):
        datasets.build_synthethic_iid_datasets(data, 0)


def test_all_splits_at_once_are_not_taken_for_client_ids(tmp_path):
    splits = (emnist.get_synthetic(),) * 2
    with pytest.raises(errors.InputError, match="tuple of 2 splits"):
        partition.prepare_store(splits, tmp_path / "store", tff.TensorType(np.str_))


@pytest.mark.slow
def test_the_command_trains_on_a_preprocessed_split(tmp_path, monkeypatch):
    published_files.write(tmp_path, "emnist_all")
    (program := tmp_path / "digits.py").write_text(PROGRAM.format(cache=str(tmp_path)))
    monkeypatch.syspath_prepend(tmp_path)  # The command adds it, and this takes it away again.
    words = ["run", f"{program}:process", "--data", f"{program}:batched", "--rounds", "1"]
    assert not main.main([*words, "--out", str(tmp_path / "run"), "--runner=inline"])
    assert 'num_examples": 4' in (tmp_path / "run" / "metrics.jsonl").read_text()
