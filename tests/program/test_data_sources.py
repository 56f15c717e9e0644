import asyncio
import collections
import copy
import pathlib
import random

import numpy as np
import pytest
import tensorflow as tf

import tfbackend as tff

program = tff.program
IDS = ["ann", "bob", "çy", "dee", ""]


def numbers(datasets):
    return [int(next(iter(dataset))["n"]) for dataset in datasets]


def datasets(count):
    return [tf.data.Dataset.from_tensors({"n": n, "a": "text"}) for n in range(count)]


def test_cohorts_are_uniform_and_follow_from_the_seed():
    iterator = program.ClientIdDataSource(IDS, seed=1).iterator()
    counts = collections.Counter(tuple(iterator.select(2)) for _ in range(2000))
    assert len(counts) == 5 * 4 and all(65 < count < 135 for count in counts.values())
    source, drawn = program.ClientIdDataSource(IDS), []
    for _ in range(2):
        random.seed(0)
        drawn.append([source.iterator().select(5) for _ in range(3)])
    assert drawn[0] == drawn[1] and drawn[0][0] != drawn[0][1]


def test_a_released_iterator_goes_on_where_it_was():
    """Version 1 wrote `ClientIdDataSourceIterator(IDS, seed=7)` after one draw."""
    saved = (pathlib.Path(__file__).with_name("released") / "iterator-v1").read_bytes()
    assert program.ClientIdDataSourceIterator.from_bytes(saved).select(5) == [
        "çy",
        "dee",
        "bob",
        "",
        "ann",
    ]


def test_copies_of_an_iterator_have_its_datasets_and_go_on_alike():
    spec = {"n": tf.TensorSpec([], tf.int32), "a": tf.TensorSpec([], tf.string)}
    generated = tf.data.Dataset.from_generator(lambda: [{"n": 4, "a": "b"}], output_signature=spec)
    iterator = program.DatasetDataSource([*datasets(4), generated], seed=0).iterator()
    iterator.select(1)
    saved = iterator.to_bytes()
    assert b"PyFunc" not in saved
    copies = [type(iterator).from_bytes(saved), copy.deepcopy(iterator)]
    assert copies == [iterator, iterator] != [program.DatasetDataSource(datasets(5)).iterator()] * 2
    expected = numbers(iterator.select(5))
    assert [numbers(each.select(5)) for each in copies] == [expected, expected]
    for damaged in (
        saved[:-1],
        saved[:20],
        b"",
        program.ClientIdDataSourceIterator(IDS).to_bytes(),
    ):
        with pytest.raises(ValueError, match="These bytes"):
            type(iterator).from_bytes(damaged)


def test_a_saved_state_has_the_position_and_none_of_the_data(tmp_path):
    source, states = (
        program.DatasetDataSource(datasets(6)),
        program.FileProgramStateManager(tmp_path),
    )
    State, iterator = tff.learning.programs.ProgramState, source.iterator()
    iterator.select(2)
    asyncio.run(states.save(State(np.float32(1), 3, None, iterator), 3))
    assert b"text" not in (tmp_path / "program_state_3").read_bytes()
    loaded = asyncio.run(states.load(3, State(0, 0, 0, source.iterator())))
    assert loaded == State(1, 3, None, iterator)
    assert numbers(loaded.data_iterator.select(6)) == numbers(iterator.select(6))
    with pytest.raises(ValueError, match=r"drew from 6 clients.*this one has 5"):
        asyncio.run(
            states.load(3, State(0, 0, 0, program.DatasetDataSource(datasets(5)).iterator()))
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: program.ClientIdDataSource("ann"), "must be a list"),
        (lambda: program.ClientIdDataSource(["ann", 2]), r"client_ids\[1\] must be a str"),
        (lambda: program.ClientIdDataSource(IDS, seed=0.5), "seed must be an integer"),
        (lambda: program.ClientIdDataSourceIterator(IDS).select(1.0), "k must be an integer"),
        (lambda: program.DatasetDataSource([[1, 2]]), r"datasets\[0\] must be a Dataset"),
        (lambda: program.DatasetDataSourceIterator(datasets(1), np.int32), "FederatedType"),
    ],
)
def test_arguments_of_the_wrong_type(make, message):
    with pytest.raises(TypeError, match=message):
        make()
