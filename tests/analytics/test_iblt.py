"""IBLTs against a `Counter`."""

import collections

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff

iblt = tff.analytics.heavy_hitters.iblt
BINARY = iblt.CharacterEncoding.UNKNOWN
STRINGS = tff.SequenceType(tff.TensorType(np.str_, [None]))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"repetitions": 7, "seed": -4},
        {"encoding": BINARY, "field_size": 257},
        {"hash_family": "coupled", "field_size": 2**32 - 5},
    ],
)
def test_a_sum_of_sketches_holds_the_sum_of_the_counts(settings):
    rng = np.random.default_rng(1)
    keys = [b"", b"ab", b"a\0b", b"\0a", *(rng.bytes(n % 6) + b"\xff" for n in range(150))]
    encoder, expected, total = iblt.IbltEncoder(300, 6, **settings), collections.Counter(), 0
    for _ in range(3):
        own = keys[:4] + [keys[n] for n in rng.integers(0, len(keys), 80)]
        counts = rng.integers(1, encoder.field_size // 50, len(own))
        total += encoder.compute_iblt(own, counts)
        for key, count in zip(own, counts, strict=True):
            expected[key] += count
    strings, counts, left = iblt.decode_iblt_tf(total, 300, 6, **settings)
    assert sorted(zip(strings.numpy(), counts.numpy(), strict=True)) == sorted(expected.items())
    assert left == 0


def test_an_overfull_sketch_gives_only_true_counts_and_counts_the_rest():
    words = [f"w{n}" for n in range(150)]
    sketch = iblt.IbltEncoder(80, 6).compute_iblt(words, [2] * 150)
    found = iblt.IbltDecoder(sketch, 80, 6).get_freq_estimates()
    left = found.pop(None)
    assert found and found.items() <= dict.fromkeys(words, 2).items()
    assert left == 2 * (150 - len(found))


def test_long_strings_are_cut_or_dropped_and_texts_that_become_equal_add_up():
    words, values = ["ab", "abé", "abĉ", "abcd"], np.arange(16).reshape(4, 2, 2)
    cut = iblt.IbltTensorEncoder((2, 2), 10, 3).compute_iblt(words, values)
    assert iblt.IbltTensorDecoder(*cut, (2, 2), 10, 3).get_freq_estimates() == (
        {"ab": 3, "abc": 1},
        {"ab": values[:3].sum(0).tolist(), "abc": values[3].tolist()},
    )
    encoder = iblt.IbltEncoder(10, 3, drop_strings_above_max_length=True)
    dropped = encoder.compute_iblt(words, [5, 1, 1, 1])
    assert iblt.IbltDecoder(dropped, 10, 3).get_freq_estimates() == {"ab": 5}
    no_values = iblt.IbltTensorEncoder((), 10, 3).compute_iblt(["a", "a"], [])
    assert iblt.IbltTensorDecoder(*no_values, (), 10, 3).get_freq_estimates() == ({"a": 2}, {})


@pytest.mark.parametrize("dtype", [tf.int32, tf.int64])
@pytest.mark.parametrize("bound", [None, 256, 2**17])
def test_chunks_give_the_strings_back(dtype, bound):
    strings = [b"", b"\xff" * 11, b"a\0\0", "naïve".encode()]
    for encoding in iblt.CharacterEncoding:
        chunker = iblt.create_chunker(
            string_max_bytes=11, encoding=encoding, max_chunk_value=bound, dtype=dtype
        )
        chunks, held = chunker.encode_tensorflow(strings)
        expected = strings if encoding is BINARY else [each.rstrip(b"\0") for each in strings]
        assert list(held.numpy()) == list(chunker.decode_tensorflow(chunks).numpy()) == expected
        assert bound is None or 0 <= np.min(chunks) <= np.max(chunks) < bound


@pytest.mark.parametrize("bitwidth", [None, 40])
def test_a_round_returns_the_commonest_first_and_holds_each_client_to_its_cap(bitwidth):
    find = iblt.build_iblt_computation(
        capacity=20, max_words_per_user=4, secure_sum_bitwidth=bitwidth, string_max_bytes=2
    )
    # The batches exceed `batch_size`, which must not let a client past its cap.
    found = find([[["b", "a1x", "a1y"], ["b", "z", "z", "z"]], [], [[], ["", "b"]]])
    assert list(found.heavy_hitters) == [b"b", b"a1", b""]
    assert list(found.heavy_hitters_counts) == [3, 2, 1]
    assert list(found.heavy_hitters_unique_counts) == [2, 1, 1]
    assert (found.clients, found.num_not_decoded) == (3, 0)
    assert (find([]).clients, list(find([]).heavy_hitters)) == (0, [])


def test_the_clipping_factory_counts_by_default_and_a_long_key_is_refused():
    inner = tff.analytics.IbltFactory(capacity=10, string_max_bytes=3, repetitions=3)
    process = iblt.ClippingIbltFactory(inner).create(STRINGS)
    result = process.next(process.initialize(), [[["a", "b", "a"]], [["a"]], []]).result
    sums = dict(zip(result.output_strings, result.string_values.tolist(), strict=True))
    assert sums == {b"a": [3], b"b": [1]}
    with pytest.raises(Exception, match="longer than string_max_bytes=3"):
        process.next(process.initialize(), [[["four"]]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: iblt.IbltEncoder(10, 3, field_size=2**31), "must be a prime"),
        (lambda: iblt.IbltEncoder(10**9, 3), "may take 1 GiB"),
        (lambda: iblt.IbltEncoder(10, 3, hash_family="other"), "'random' or 'coupled'"),
        (lambda: iblt.IbltEncoder(10, 3).compute_iblt(["a"], [1, 2]), "for each string"),
        (lambda: iblt.decode_iblt_tf(np.zeros([3, 5, 3], np.int64), 10, 3), "of the encoder"),
        (lambda: iblt.build_iblt_computation(repetitions=2), "at least 3"),
        (lambda: iblt.build_iblt_computation(secure_sum_bitwidth=63), "from 1 to 62"),
        (lambda: iblt.build_iblt_computation(max_words_per_user=3, batch_size=5), "give nothing"),
    ],
)
def test_settings_that_cannot_work_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_zero_bytes_at_the_end_do_not_let_one_client_pass_for_two():
    find = iblt.build_iblt_computation(capacity=10, k_anonymity=2)
    found = find([[[b"a", b"a\0", b"\xe6", b"\xe6\0\0", b"b\0\n"]], [[b"b\0\n\0"]]])
    assert list(found.heavy_hitters) == [b"b\0\n"]

    inner = tff.analytics.IbltFactory(
        capacity=10, string_max_bytes=3, encoding=BINARY, repetitions=3
    )
    clipping = iblt.ClippingIbltFactory(inner, string_max_bytes=3)
    assert (clipping.inner_iblt_agg, clipping.string_max_bytes) == (inner, 3)
    process = clipping.create(STRINGS)
    result = process.next(process.initialize(), [[[b"a", b"a\0"]]]).result
    assert sorted(result.output_strings) == [b"a", b"a\0"]


def test_a_round_reads_two_strings_that_a_large_coupled_sketch_puts_in_the_same_cells():
    pair, capacity = [b"103317", b"122335"], 100_000
    cells = iblt.IbltEncoder(capacity, 6).cells_of(tf.constant(pair))
    assert np.array_equal(*cells)
    found = iblt.build_iblt_computation(capacity=capacity, string_max_bytes=6)([[pair]])
    assert sorted(found.heavy_hitters) == pair


def test_sketches_work_in_a_function_that_autograph_converts(monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")

    @tf.function
    def round_trip(strings):
        return iblt.decode_iblt_tf(iblt.IbltEncoder(10, 3).compute_iblt(strings), 10, 3)[0]

    assert round_trip(tf.constant(["a"])).numpy().tolist() == [b"a"]
    with pytest.raises(TypeError, match="seed must be an integer"):
        iblt.build_iblt_computation(seed=None)
