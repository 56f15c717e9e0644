"""Under XLA, ragged batches give what eager TensorFlow gives, and no error is lost."""

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.kernels import Summed, assert_same
from tfbackend import errors
from tfbackend.graphs import column_tensors, columns, private
from tfbackend.runtime.arguments import packing

BATCHES = tff.SequenceType(((np.float32, [None, 3]), (np.int32, [None])))
WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4) / 10 - 0.5


def batch(rows, seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(0.1, 2, (rows, 3)).astype(np.float32), rng.integers(0, 3, rows, np.int32)


CLIENTS = [[batch(5, 0), batch(2, 1)], [], [batch(1, 2)], [batch(3, 3), batch(5, 4), batch(4, 5)]]


def totals(step):
    """The sum, over a client's batches, of each tensor that `step` gives."""

    def work(dataset):
        zeros = tuple(map(tf.zeros_like, step(*map(tf.constant, batch(5, 0)))))
        return dataset.reduce(zeros, lambda state, xy: tuple(map(tf.add, state, step(*xy))))

    return work


def gradient(loss):
    weights = tf.constant(WEIGHTS)
    with tf.GradientTape() as tape:
        tape.watch(weights)
        value = loss(weights)
    return tf.convert_to_tensor(tape.gradient(value, weights))


def scattered(x, y):
    return [tf.tensor_scatter_nd_sub(WEIGHTS, y[:, None], x @ WEIGHTS)]


def gradients(x, y):
    nn = tf.nn
    activations = [nn.relu, nn.relu6, nn.elu, nn.selu, nn.leaky_relu, nn.sigmoid, nn.softplus]
    activations += [nn.tanh, lambda z: tf.math.rsqrt(tf.sqrt(tf.math.reciprocal(z * z + 1)))]
    losses = [
        *(lambda w, f=f: tf.reduce_mean(f(nn.bias_add(x @ w, w[0]))) for f in activations),
        lambda w: tf.reduce_mean(nn.sparse_softmax_cross_entropy_with_logits(y, x @ w)),
        lambda w: tf.reduce_mean(nn.softmax_cross_entropy_with_logits(tf.one_hot(y, 4), x @ w)),
        lambda w: tf.reduce_max(tf.gather(w, y) * (x @ w)),
        lambda w: tf.reduce_sum(tf.concat([x @ w, tf.tanh(x @ w)], 1) ** 2),
        lambda w: tf.reduce_sum(nn.moments(x @ w, [0])[1]),
    ]
    return [gradient(loss) for loss in losses]


def stateless_randomness(x, y):
    def by_row(tensor):
        return tf.math.unsorted_segment_sum(tensor, tf.range(tf.shape(x)[0]), 5)

    seed = tf.stack([tf.reduce_sum(y), -3])
    return [
        by_row(tf.nn.experimental.stateless_dropout(x, 0.4, seed)),
        by_row(tf.random.stateless_uniform(tf.shape(y), seed, -5, 90, tf.int32)),
        tf.random.stateless_uniform([2, 3], seed, 0, 2**40, tf.int64),
    ]


@pytest.mark.parametrize("step", [gradients, stateless_randomness])
def test_padding_never_changes_a_result(step):
    summed = Summed(totals(step), BATCHES)
    results = [step(*map(tf.constant, xy)) for client in CLIENTS for xy in client]
    assert_same(summed(CLIENTS), list(map(tf.add_n, zip(*results, strict=True))))
    assert summed.ran_on_xla_alone(), summed.kernel.xla_blocker


def test_what_lies_past_a_short_batch_is_not_the_next_clients_data():
    batch_type = tff.TensorType(np.float32, [None])
    packed = columns.Column(
        tf.constant([1.0, 2, 1000, 1000, 1000, 0]), tf.constant([0, 2, 5], tf.int64)
    )
    bounds = column_tensors.Bounds(rows=(3,), is_uniform=False, longest=None)

    @tf.function(jit_compile=True, autograph=False)
    def with_padding(index):
        rows = column_tensors.read(None, batch_type, packed, index, bounds)
        return private.xla.remove_dynamic_dimension_size(rows, 0)

    assert with_padding(tf.constant(0, tf.int64)).numpy().tolist() == [1, 2, 0]


def checked(x, y):
    with tf.control_dependencies([tf.debugging.assert_less(y, 5, "Label too large.")]):
        return [tf.identity(x)]


GOOD = (np.ones((4, 3), np.float32), np.array([1, 2, 1, 2], np.int32))
BAD_LABEL = (GOOD[0], np.array([1, 2, 7, 2], np.int32))
ZERO_LABEL = (GOOD[0], np.array([1, 0, 1, 2], np.int32))
SHORT = (GOOD[0][:3], GOOD[1][:3])
FEW_LABELS = (GOOD[0], GOOD[1][:2])
ERRORS = {
    "assert": (checked, BAD_LABEL, "Label too large"),
    "gather": (lambda x, y: [tf.gather(WEIGHTS, y)], BAD_LABEL, "7 is not in"),
    "index": (lambda x, y: [tf.constant(WEIGHTS)[tf.reduce_max(y)]], BAD_LABEL, "out of bounds"),
    "scatter": (scattered, BAD_LABEL, "does not index into"),
    "scatter_rows": (scattered, FEW_LABELS, "must match"),
    "division": (lambda x, y: [6 // y], ZERO_LABEL, "division by zero"),
    "label": (
        lambda x, y: [tf.nn.sparse_softmax_cross_entropy_with_logits(y, x)],
        BAD_LABEL,
        "label value of 7",
    ),
    "numerics": (
        lambda x, y: [tf.debugging.check_numerics(1 / tf.cast(y, tf.float32), "Bad ratio")],
        ZERO_LABEL,
        "Bad ratio",
    ),
    "broadcast": (lambda x, y: [x[:, 0] * tf.cast(y, tf.float32)], FEW_LABELS, "Incompatible"),
    "argmax": (lambda x, y: [tf.argmax(x, 0)], (GOOD[0][:0], GOOD[1][:0]), "is empty"),
    "add_n": (lambda x, y: [tf.add_n([x, tf.constant(WEIGHTS.T)])], SHORT, "shape"),
    "fixed_size": (lambda x, y: [tf.reshape(x, [12])], SHORT, "reshape"),
}


@pytest.mark.parametrize("name", ERRORS)
def test_no_error_is_lost(name):
    step, bad, message = ERRORS[name]

    def work(dataset):
        return dataset.reduce(0.0, lambda s, xy: s + tf.reduce_sum(tf.cast(step(*xy)[0], s.dtype)))

    summed = Summed(work, BATCHES)
    expected = np.sum(step(*map(tf.constant, GOOD))[0])
    assert_same(summed([[GOOD], [GOOD, GOOD]]), np.float32(3 * expected))
    assert summed.ran_on_xla_alone(), summed.kernel.xla_blocker
    with pytest.raises(errors.ClientError, match=message) as caught:
        summed([[GOOD], [GOOD], [GOOD, bad], [GOOD]])
    assert caught.value.client_id == "2"


def test_a_bias_of_the_wrong_size_is_an_error():
    def step(state, xy):
        return state + tf.reduce_sum(tf.nn.bias_add(WEIGHTS, xy[0][:, 0]))

    with pytest.raises(errors.ClientError, match="as many biases"):
        Summed(lambda d: d.reduce(0.0, step), BATCHES)([[GOOD, SHORT]])


def test_a_convolution_keeps_xla_off():
    def work(dataset):
        def step(state, xy):
            image = tf.reshape(xy[0], [-1, 1, 3, 1])
            return state + tf.reduce_sum(tf.nn.conv2d(image, tf.ones([1, 2, 1, 1]), 1, "VALID"))

        return dataset.reduce(0.0, step)

    summed = Summed(work, BATCHES)
    assert summed([[GOOD]]) == 16
    assert summed.kernel.fast_path() == (False, [], ["Conv2D"], 0)


def test_changing_cohorts_and_ragged_clients_do_not_compile_again():
    summed = Summed(lambda d: d.reduce(0.0, lambda s, xy: s + tf.reduce_sum(xy[0])), BATCHES)
    summed(CLIENTS)
    compilations = summed.kernel.xla_kernel.compilations
    for size in (1, 7, 300):
        cohort = [[batch(1 + (i + j) % 5, i) for j in range(i % 4)] for i in range(size)]
        expected = sum(x.sum() for client in cohort for x, _ in client)
        assert_same(summed(cohort), np.float32(expected))
    assert summed.kernel.xla_kernel.compilations == compilations
    assert summed.ran_on_xla_alone()


def test_a_client_larger_than_the_buffers_is_whole():
    numbers = tff.SequenceType(np.int64)
    summed = Summed(lambda d: d.reduce(np.int64(0), tf.add), numbers)
    assert summed([np.arange(5), np.arange(200_000), np.arange(3)]) == 13 + 200_000 * 199_999 // 2
    assert summed.ran_on_xla_alone()


@pytest.mark.parametrize(
    ("pick", "uses_xla"),
    [
        (lambda i: tf.constant([1, 10, 100])[i], True),
        (lambda i: tf.constant([1, 10, 100])[i - 3], True),
        (lambda i: tf.reduce_prod(tf.fill([i], 10)), False),
        (lambda i: tf.reduce_max(10 ** tf.range(i + 1)), False),
        (lambda i: tf.reduce_sum(tf.constant([1, 9, 90])[: i + 1]), False),
    ],
)
def test_data_never_becomes_part_of_the_compiled_program(pick, uses_xla):
    summed = Summed(lambda d: d.reduce(0, lambda s, i: s + pick(i)), tff.SequenceType(np.int32))
    assert [summed([keys]) for keys in ([0, 2], [1, 1], [2, 2])] == [101, 20, 200]
    assert summed.ran_on_xla_alone() == uses_xla


def test_one_enormous_client_does_not_pad_all_the_others():
    numbers = tff.SequenceType(np.int64)
    summed = Summed(lambda d: d.shuffle(9).reduce(np.int64(0), tf.add), numbers)
    small = [np.arange(4)] * 31
    assert summed(small) == 6 * 31
    compilations = summed.kernel.xla_kernel.compilations
    assert summed([*small, np.ones(3, int), np.ones(2, int)]) == 6 * 31 + 5
    shard = columns.Shard(range(32), packing.pack_clients([np.ones(5000, int), *small], numbers))
    zero = [np.zeros((), np.int64)] * 3
    count, total, _ = summed.kernel.fold([], shard, (), b"", zero, False).accumulator
    assert (count, total) == (32, 5000 + 6 * 31)
    assert summed.kernel.xla_kernel.compilations == compilations
    assert summed([np.ones(5000, int)] * 4) == 20_000
    assert summed.kernel.xla_kernel.compilations == compilations + 1


@pytest.mark.parametrize(
    ("step", "odd_one"),
    [
        (lambda x: x * WEIGHTS.T, GOOD[0][:1] * 3),
        (lambda x: tf.broadcast_to(x, [4, 3]), GOOD[0][:1] * 3),
        (lambda x: tf.cast(tf.argmin(x, 1), tf.float32), np.float32([[2, np.nan, 1]])),
        (lambda x: tf.cast(tf.cast(x, tf.int32) < 0, tf.float32), np.float32([[1e20, np.nan, 1]])),
    ],
)
def test_where_xla_would_answer_differently_plain_tensorflow_answers(step, odd_one):
    summed = Summed(lambda d: d.reduce(0.0, lambda s, xy: s + tf.reduce_sum(step(xy[0]))), BATCHES)
    expected = sum(np.sum(step(tf.constant(x))) for x in (GOOD[0], odd_one))
    assert_same(summed([[GOOD, (odd_one, GOOD[1][:1])]]), np.float32(expected))
    assert summed.kernel.xla_blocker is None


def test_a_skipped_element_still_raises_its_error():
    def work(dataset):
        return dataset.map(lambda x, y: checked(x, y)[0]).skip(1).reduce(0, lambda n, _: n + 1)

    with pytest.raises(errors.ClientError, match="Label too large"):
        Summed(work, BATCHES)([[BAD_LABEL, GOOD]])


@pytest.mark.parametrize("is_replaced", [True, False])
def test_initial_weights_keep_xla_off_only_if_they_are_used(is_replaced):
    initializer = tf.keras.initializers.GlorotNormal(seed=0)

    def work(dataset):
        layer = tf.keras.layers.Dense(4, kernel_initializer=initializer)
        layer.build([None, 3])
        if is_replaced:
            layer.kernel.assign(WEIGHTS)
        return dataset.reduce(0.0, lambda s, xy: s + tf.reduce_sum(layer(xy[0])))

    summed = Summed(work, BATCHES)
    weights = WEIGHTS if is_replaced else initializer([3, 4]).numpy()
    assert_same(summed([[GOOD]]), (GOOD[0] @ weights).sum())
    assert summed.ran_on_xla_alone() == is_replaced, summed.kernel.xla_blocker
