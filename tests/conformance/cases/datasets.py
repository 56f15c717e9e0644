"""tff.simulation.datasets: the published datasets, from a cache that is filled here, and mixing."""

import tempfile
import zlib

import numpy as np
import tensorflow as tf

from tests.conformance import support
from tests.conformance.support import OD, clients, raises, sig
from tests.simulation import published_files


def _elements(data):
    return [
        [name, spec.dtype.name, spec.shape.as_list()]
        for name, spec in data.element_type_structure.items()
    ]


def _brief(dataset):
    """Each element, with a checksum for an image."""
    return [
        type(row)((k, zlib.crc32(v.tobytes()) if np.ndim(v) else v) for k, v in row.items())
        for row in dataset.as_numpy_iterator()
    ]


def _contents(data):
    return OD(
        ids=data.client_ids,
        elements=_elements(data),
        rows=_brief(data.create_tf_dataset_from_all_clients(seed=1)),
        last=_brief(data.create_tf_dataset_for_client(data.client_ids[-1])),
    )


def case_filled_cache(tff):
    datasets = tff.simulation.datasets
    with tempfile.TemporaryDirectory() as cache:
        for name in published_files.SPLITS:
            published_files.write(cache, name, sizes=(2, 1))
        loaded = OD(
            digits=datasets.emnist.load_data(cache_dir=cache),
            characters=datasets.emnist.load_data(False, cache),
            cifar100=datasets.cifar100.load_data(cache),
            shakespeare=datasets.shakespeare.load_data(cache),
            stackoverflow=datasets.stackoverflow.load_data(cache),
        )
        return OD(
            unknown=raises(ValueError, loaded["digits"][0].create_tf_dataset_for_client, "nobody"),
            **{name: tuple(map(_contents, splits)) for name, splits in loaded.items()},
        )


def case_round_over_client_ids(tff):
    with tempfile.TemporaryDirectory() as cache:
        published_files.write(cache, "emnist_all")
        train, _ = tff.simulation.datasets.emnist.load_data(cache_dir=cache)
        to_batches = train.preprocess(lambda rows: rows.batch(2)).dataset_computation

        @tff.tensorflow.computation(to_batches.type_signature.result)
        def ink(batches):
            return batches.reduce(0.0, lambda total, batch: total + tf.reduce_sum(batch["pixels"]))

        @tff.federated_computation(clients(tff, np.str_))
        def total_ink(ids):
            return tff.federated_sum(tff.federated_map(ink, tff.federated_map(to_batches, ids)))

        return OD(
            sig=[sig(train.dataset_computation), sig(to_batches)],
            ink=support.deployed(total_ink)(train.client_ids),
        )


def case_synthetic_outlines(tff):
    """All but the images and the words, which are each library's own."""
    datasets = tff.simulation.datasets

    def outline(data):
        rows = [list(data.create_tf_dataset_for_client(i)) for i in data.client_ids]
        return OD(
            ids=data.client_ids,
            elements=_elements(data),
            sizes=list(map(len, rows)),
            labels=[[int(row[k]) for k in row if "label" in k] for own in rows for row in own],
        )

    names = ["emnist", "cifar100", "shakespeare", "stackoverflow"]
    overflow = datasets.stackoverflow
    digits = datasets.emnist.get_synthetic().create_tf_dataset_from_all_clients()
    pixels = np.array([row["pixels"] for row in digits])
    columns = overflow.create_synthetic_data_dictionary()["synthetic_3"]
    counts = [overflow.get_synthetic_word_counts(), overflow.get_synthetic_tag_counts()]
    return OD(
        **{name: outline(getattr(datasets, name).get_synthetic()) for name in names},
        pixels=[pixels.min(), pixels.max(), pixels[:, 0, 0].min()],
        columns=[[k, type(v).__name__, type(v[0]).__name__] for k, v in columns.items()],
        counts=[[type(each).__name__, len(each)] for each in counts],
        bad_vocab_size=[
            raises(TypeError, overflow.load_word_counts, vocab_size=1.5),
            raises(ValueError, overflow.load_word_counts, vocab_size=0),
        ],
    )


def case_mixture(tff):
    a = tf.data.Dataset.range(12).map(lambda n: OD(n=n, side="a"))
    b = tf.data.Dataset.range(100, 110).map(lambda n: OD(n=n, side="b"))

    def two_passes(probability):
        mixed = tff.simulation.datasets.build_dataset_mixture(a, b, probability, seed=1)
        return [int(row["n"]) for row in mixed.repeat(2)]

    return [two_passes(probability) for probability in (0.0, 0.4, 1.0)]


def case_single_label_and_iid(tff):
    datasets = tff.simulation.datasets
    data = datasets.TestClientData(
        {"a": OD(x=[1.0, 2.0, 3.0], y=[0, 1, 0]), "b": OD(x=[4.0], y=[1])}
    )
    iid = datasets.build_synthethic_iid_datasets(data, client_dataset_size=4)
    return OD(
        zeros=datasets.build_single_label_dataset(data.create_tf_dataset_for_client("a"), "y", 0),
        iid=[OD((k, sorted(v.as_numpy_iterator())) for k, v in new.items()) for new in iid.take(2)],
    )
