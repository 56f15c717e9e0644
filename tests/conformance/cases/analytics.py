"""Heavy hitters, distinct counts and the helpers for a client's strings."""

import numpy as np
import tensorflow as tf

from tests.conformance import support
from tests.conformance.support import OD, sig

TEXTS = [
    "the cat sat on the mat and the cat slept",
    "a dog sat on the extraordinary cat",
    "",
    "the end of the extraordinarily naïve dog",
]


def batches(text, size=2):
    return tf.data.Dataset.from_tensor_slices(tf.constant(text.split(), tf.string)).batch(size)


def by_string(strings, *columns):
    """TFF returns the strings in a random order."""
    order = np.argsort(np.array(strings))
    return [np.array(each)[order] for each in (strings, *columns)]


def heavy_hitters(tff, **options):
    find = tff.analytics.heavy_hitters.iblt.build_iblt_computation(capacity=40, **options)
    found = support.deployed(find)([batches(text) for text in TEXTS])
    counts = found.heavy_hitters_unique_counts, found.heavy_hitters_counts
    return sig(find), found.clients, found.num_not_decoded, by_string(found.heavy_hitters, *counts)


def case_heavy_hitters(tff):
    return heavy_hitters(tff)


def case_heavy_hitters_with_limits_and_secure_sums(tff):
    with support.secure(tff):
        return heavy_hitters(
            tff,
            max_words_per_user=7,
            batch_size=2,
            k_anonymity=2,
            max_heavy_hitters=2,
            secure_sum_bitwidth=16,
            string_postprocessor=tf.strings.upper,
        )


def case_clipping_factory(tff):
    inner = tff.analytics.IbltFactory(capacity=30, string_max_bytes=4, repetitions=4, seed=3)
    factory = tff.analytics.heavy_hitters.iblt.ClippingIbltFactory(
        inner,
        max_words_per_user=3,
        multi_contribution=False,
        string_max_bytes=4,
        unique_counts=True,
    )
    process = factory.create(tff.SequenceType(tff.TensorType(np.str_, [None])))
    deployed = support.deployed(process)
    output = deployed.next(deployed.initialize(), [batches(text) for text in TEXTS])
    sums = by_string(output.result.output_strings, output.result.string_values)
    return sig(process.next), sums, output.measurements


def case_sketches(tff):
    """The same numbers, so that a sketch can pass between the two libraries."""
    iblt, strings = tff.analytics.heavy_hitters.iblt, tf.constant(["one", "naïve", "much too long"])
    for_text = iblt.IbltEncoder(3, 7, seed=5)
    text = for_text.compute_iblt(strings, tf.constant([1, 2, 30], tf.int64))
    decoder = iblt.IbltDecoder(text, 3, 7, seed=5)
    settings = OD(capacity=3, string_max_bytes=7, hash_family="coupled", field_size=2**13 - 1)
    settings["encoding"] = iblt.CharacterEncoding.UNKNOWN
    values = tf.constant([[1.5], [2.0], [-4.0]])
    for_bytes = iblt.IbltTensorEncoder((1,), **settings)
    binary = for_bytes.compute_iblt(strings, values)
    *decoded, left = iblt.decode_iblt_tensor_tf(*binary, value_shape=(1,), **settings)
    chunkers = [iblt.create_chunker(string_max_bytes=9, encoding=e) for e in iblt.CharacterEncoding]
    return OD(
        sketches=[str(np.array(each).tolist()) for each in (text, *binary)],
        counts=OD(sorted(decoder.get_freq_estimates().items())),
        decoded=(by_string(*decoded), left),
        places=iblt.CoupledHyperEdgeHasher(1, 5000, 3, 9.5).get_hash_indices_tf(strings),
        chunks=[chunker.encode_tensorflow(strings) for chunker in chunkers],
    )


def case_count_distinct(tff):
    module = tff.analytics.count_distinct
    clients = [[f"word {n}" for n in range(start, start + 300)] for start in (0, 100, 450)]
    sketch = module.build_client_hyperloglog_computation()(
        [n * 2654435761 % 2**32 for n in range(1, 50)]
    )
    results = [sketch, module.HLL_ALPHA, module.HLL_BIT_INDEX_HEAD, module.HLL_BIT_INDEX_TAIL]
    with support.secure(tff):
        for use_secagg in (False, True):
            count = module.create_federated_hyperloglog_computation(use_secagg=use_secagg)
            results += [sig(count), support.deployed(count)(clients)]
    return results


def case_data_processing(tff):
    module, words = tff.analytics.data_processing, batches(TEXTS[0])
    rows = tf.data.Dataset.from_tensor_slices(OD(a=[[1, 2], [3, 4]], b=["x", "y"]))
    return [
        module.get_all_elements(words, 2),
        module.get_unique_elements(words),
        module.get_unique_elements_with_counts(words, 1),
        module.get_capped_elements(words, 5, batch_size=2),
        module.get_capped_elements_with_counts(words, 6, 2),
        module.get_top_elements(words, 3),
        module.get_top_elements_with_counts(words, 30),
        module.get_top_multi_elements(words, 2),
        module.to_stacked_tensor(rows),
        tff.analytics.histogram_processing.threshold_histogram(["a", "b", "c"], [1.0, 3, 2], 2.0),
        support.raises(ValueError, module.get_all_elements, words.unbatch()),
        support.raises(TypeError, module.get_all_elements, tf.data.Dataset.range(2).batch(1)),
        support.raises(ValueError, module.to_stacked_tensor, words),
    ]
