"""The rarer random ops follow the client's key too, with TensorFlow's distributions and seeds."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from tests.kernels import fold_shard
from tfbackend.compiler import staging
from tfbackend.graphs import columns, inspection, private
from tfbackend.runtime import keys, staged_runner

Dataset = tf.data.Dataset
TRUE = np.array([[0, 3], [5, 5]])
IMAGE = np.sin(np.arange(2 * 23 * 17 * 2, dtype=np.float32)).reshape(2, 23, 17, 2)
POOLS = {"max": tf.nn.fractional_max_pool, "avg": tf.nn.fractional_avg_pool}


def flat(parts):
    return tf.concat([tf.reshape(tf.cast(p, tf.float64), [-1]) for p in tf.nest.flatten(parts)], 0)


def first(dataset, count=24):
    return dataset.batch(count).take(1).get_single_element()


def noise(*_):
    return tf.random.uniform([])


def sampler(name, unique, **options):
    draw = getattr(tf.random, f"{name}_candidate_sampler")
    return lambda **seed: draw(TRUE, 2, 8, unique, 12, **options, **seed)


def truncated_normal():
    return tf.raw_ops.ParameterizedTruncatedNormal(
        shape=[2, 3], means=[0.0, 9.0], stdevs=2.0, minvals=[-1.0, 8.0], maxvals=[4.0, 9.5]
    )


def bounding_box(**seed):
    whole = [[[0.0, 0.0, 1.0, 1.0]]]
    return tf.image.sample_distorted_bounding_box([999, 999, 3], whole, **seed)


def edges(pool, size, ratio, pseudo_random):
    """Only the first 30, since TensorFlow declares one fewer than it gives."""
    _, *both = pool(tf.random.uniform([1, size, size, 1]), [1, ratio, ratio, 1], pseudo_random)
    return [each[:30] for each in both]


OPS = {
    "uniform": sampler("uniform", unique=False),
    "log_uniform": sampler("log_uniform", unique=True),
    "fixed": sampler(
        "fixed_unigram", True, unigrams=list(range(1, 11)), distortion=0.5, num_reserved_ids=2
    ),
    "learned": sampler("learned_unigram", unique=False),
    "bounding_box": bounding_box,
    "truncated_normal": truncated_normal,
    "pool": lambda: edges(POOLS["max"], 60, 1.5, False),
    "pseudo_pool": lambda: [edges(POOLS["avg"], 61, 1.37, True) for _ in range(3)],
}
THROUGH_TF_DATA = {
    "random": lambda: first(Dataset.random()),
    "sampled": lambda: first(
        Dataset.sample_from_datasets([Dataset.range(99), Dataset.range(-99, 0)])
    ),
    "resampled": lambda: first(
        Dataset.range(999).rejection_resample(lambda x: tf.cast(x % 2, tf.int32), [0.1, 0.9])
    ),
    "cached": lambda: first(Dataset.range(24).map(noise, num_parallel_calls=4).cache()),
    "interleaved": lambda: first(
        Dataset.range(9).interleave(
            lambda _: Dataset.range(9).shuffle(9).map(noise), 3, num_parallel_calls=3
        )
    ),
    "windows": lambda: first(
        Dataset.range(99).group_by_window(
            lambda _: tf.random.uniform([], 0, 3, tf.int64), lambda _, rows: rows.shuffle(4), 4
        )
    ),
    "generator": lambda: tf.random.Generator.from_non_deterministic_state().normal([3]),
    "loss": lambda: tf.nn.sampled_softmax_loss(
        tf.sin(tf.range(1000.0))[:, None],
        tf.zeros(1000),
        tf.ones([1, 1], tf.int64),
        tf.ones([1, 1]),
        5,
        1000,
    ),
}


def drawing(draws):
    """A function from a seed, a round and some ids to each draw's rows, one for each client."""
    work = tff.tensorflow.computation(lambda: [flat(draw()) for draw in draws.values()])
    program = tff.federated_computation(lambda: tff.federated_eval(work, tff.CLIENTS))
    runner = staged_runner.StagedRunner(staging.compile_stages(program.to_building_block()))

    def run(seed, round_number, ids):
        folded = fold_shard(runner, columns.Shard(ids, []), keys.round_key(seed, round_number))
        rows = [[column[index] for index in range(len(ids))] for column in folded.carried]
        return dict(zip(draws, map(np.array, rows), strict=True))

    return run


def test_every_op_that_takes_a_seed_is_known_to_be_random():
    definitions = filter(None, map(private.op_def_registry.get, dir(tf.raw_ops)))
    seeded = {d.name for d in definitions if "seed2" in [x.name for x in (*d.attr, *d.input_arg)]}
    draw_nothing = {"AllCandidateSampler", "ComputeAccidentalHits"}
    cannot_run = {"RandomCrop", "SnapshotDataset", *(op for op in seeded if "Cudnn" in op)}
    assert seeded - inspection.RANDOM_OPERATIONS == draw_nothing | cannot_run


@pytest.mark.parametrize("draws", [OPS, pytest.param(THROUGH_TF_DATA, marks=pytest.mark.slow)])
def test_the_seed_the_round_and_the_client_alone_fix_a_draw(draws):
    run = drawing(draws)
    both, again, later = run(1, 1, ["a", "b"]), run(1, 1, ["b"]), run(1, 2, ["b"])
    for name in draws:
        np.testing.assert_array_equal(both[name][1:], again[name], name)
        assert len(np.unique([*both[name], *later[name]], axis=0)) == 3, name


@pytest.mark.slow
def test_the_draws_have_the_distributions_of_tensorflows_own():
    draws = {name: draw for name, draw in OPS.items() if name != "learned"}
    count = 600
    ours = drawing(draws)(1, 1, list(map(str, range(count))))
    for name, draw in draws.items():
        compiled = tf.function(lambda draw=draw: flat(draw()))
        theirs = np.array([compiled() for _ in range(count)])
        spread = np.maximum(theirs.std(0), ours[name].std(0))
        gap = abs(ours[name].mean(0) - theirs.mean(0))
        assert (gap <= 6 * spread * (2 / count) ** 0.5 + 1e-6).all(), name
        np.testing.assert_allclose(ours[name].std(0).sum(), theirs.std(0).sum(), rtol=0.15)


@pytest.mark.parametrize(("kind", "overlapping"), [("max", False), ("avg", True)])
def test_fractional_pooling_pools_the_cells_that_it_names(kind, overlapping):
    pool = tff.tensorflow.computation(
        lambda: list(POOLS[kind](IMAGE, [1, 2.3, 1.4, 1], False, overlapping))
    )
    pooled, rows, cells = pool()
    assert pooled.shape == POOLS[kind](IMAGE, [1, 2.3, 1.4, 1]).output.shape
    reduce, more = np.max if kind == "max" else np.mean, int(overlapping)
    for i, j in np.ndindex(*pooled.shape[1:3]):
        window = IMAGE[:, rows[i] : rows[i + 1] + more, cells[j] : cells[j + 1] + more]
        np.testing.assert_allclose(pooled[:, i, j], reduce(window, (1, 2)), atol=1e-6)


@pytest.mark.slow
def test_an_op_with_a_seed_gives_every_client_the_numbers_of_tf_data():
    def seeded(_):
        rare = OPS["log_uniform"](seed=3), bounding_box(seed=4), tf.random.gamma([2], 2.0, seed=5)
        return flat([rare, tf.random.categorical([[0.0] * 50], 3, seed=6)])

    draws = {"seeded": lambda: first(Dataset.range(3).map(seeded).repeat(2), 6), "other": noise}
    run = drawing(draws)
    found = run(1, 1, ["a", "b"])
    np.testing.assert_allclose(found["seeded"], [flat(draws["seeded"]())] * 2, rtol=1e-6)
    assert found["other"][0] != found["other"][1] == run(1, 1, ["b"])["other"][0]


@pytest.mark.slow
def test_an_image_and_its_mask_stay_paired():
    turn_image, turn_mask = (keras.layers.RandomRotation(0.5, seed=7) for _ in range(2))

    def augmented(turn, picture):
        return turn(tf.image.random_flip_left_right(picture, seed=7), training=True)

    def pairs():
        pictures = Dataset.from_tensors(IMAGE[0, :4, :4]).repeat(9)
        return first(pictures.map(lambda x: (augmented(turn_image, x), augmented(turn_mask, x))))

    images, masks = tff.tensorflow.computation(pairs)()
    np.testing.assert_array_equal(images, masks)
    np.testing.assert_allclose(images, pairs()[0], atol=1e-5)
