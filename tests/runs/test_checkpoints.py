"""A checkpoint holds what has changed since round 0, and still gives the whole state."""

import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff
from beam_pipelines import load_run, run_rounds
from tests.rounds import programs
from tests.rounds.programs import INLINE, package
from tfbackend import errors, storage

SIZE = 50_000


@functools.cache
def thawing():
    """Leaves that never change, change by one entry from round 3, and hold text."""

    @tff.tensorflow.computation
    def first():
        return 0, tf.range(SIZE), tf.zeros([SIZE], tf.int32), tf.as_string(tf.range(SIZE))

    @tff.tensorflow.computation(first.type_signature.result)
    def update(count, fixed, late, words):
        # Through a branch, which no analysis of the graph could call a plain copy.
        fixed = tf.cond(count < 0, lambda: fixed + 1, lambda: fixed)
        return count + 1, fixed, late + tf.one_hot(1, SIZE, 1, 0) * (count // 2), words

    start = tff.federated_computation(lambda: tff.federated_eval(first, tff.SERVER))

    @tff.federated_computation(start.type_signature.result, programs.NUMBERS)
    def next_fn(state, _):
        return tff.federated_map(update, state)

    return tff.templates.IterativeProcess(start, next_fn)


def launch(out, rounds, **options):
    clients = programs.numbers(1)
    return run_rounds(package(thawing), clients, rounds, out, pipeline_options=INLINE, **options)


def sizes(out):
    return list(storage.file_sizes(out / "checkpoints").values())


def test_only_the_leaves_that_changed_are_stored_again(tmp_path):
    launch(tmp_path, 1)
    run = launch(tmp_path, 4)
    assert [size // (4 * SIZE) for size in sizes(tmp_path)[1:]] == [0, 0, 1, 1]
    for number, changed in enumerate([0, 0, 0, 1, 2]):
        count, fixed, late, words = run.state(number)
        assert count == number and late.sum() == late[1] == changed
        np.testing.assert_array_equal(fixed, np.arange(SIZE))
        assert words[-1] == b"49999"


def test_thinning_keeps_what_the_newest_checkpoint_refers_to(tmp_path):
    run = launch(tmp_path, 4, keep_checkpoints=1)
    assert run.checkpointed_rounds == [0, 4] and run.state()[1][-1] == SIZE - 1


def test_damage_to_the_first_checkpoint_is_named_and_nothing_is_deleted(tmp_path):
    launch(tmp_path / "run", 2)
    [first] = tmp_path.glob("run/checkpoints/000000*")
    shutil.copy(first, tmp_path / "copy")
    first.write_bytes(b"damaged")
    with pytest.raises(errors.DamageError, match=f"{first.name} is damaged"):
        load_run(tmp_path / "run").state()
    with pytest.raises(errors.DamageError, match=f"{first.name} is damaged.* Restore"):
        launch(tmp_path / "run", 3)
    shutil.copy(tmp_path / "copy", first)
    assert launch(tmp_path / "run", 2, on_round=pytest.fail).state()[0] == 2


def test_reading_a_kept_round_lists_no_folder(tmp_path, monkeypatch):
    run = launch(tmp_path, 2)
    run.state()
    monkeypatch.setattr(storage, "list_names", pytest.fail)
    assert run.state(1)[0] == 1
