import math

import pytest

from tfbackend.tools import metrics


def test_numbers_are_named_by_their_path():
    output = {"a": {"b": 1.5, "word": "text"}, "pair": [2, True], "low": "-Infinity", "none": []}
    assert metrics.numbers(output) == {
        ("a", "b"): 1.5,
        ("pair", "0"): 2,
        ("pair", "1"): 1,
        ("low",): -math.inf,
    }


def test_a_large_tensor_is_one_leaf():
    matrix = [[0] * 4] * 4
    assert list(metrics.leaves({"matrix": matrix})) == [(("matrix",), matrix)]


def test_evaluation_stands_beside_the_training_metric_of_its_name():
    figures = {"loss": "NaN", "recall": 0.5}
    records = [
        {"round": 1, "output": {"count": 3, "train": {"loss": 2.0}}},
        {
            "round": 2,
            "output": {"count": 4, "train": {"loss": 1.0}},
            "eval": {"this_round": figures, "all_rounds": figures},
        },
    ]
    loss, count, recall = metrics.collect(records)
    assert (loss.path, loss.training) == (("train", "loss"), {1: 2.0, 2: 1.0})
    assert math.isnan(loss.evaluation[2])
    assert (count.training, count.evaluation) == ({1: 3, 2: 4}, {})
    assert (recall.training, recall.evaluation) == ({}, {2: 0.5})


@pytest.mark.parametrize(
    ("output", "names"),
    [
        ({"n": 1, "work": {"loss": 1, "top_accuracy": 1}}, ["loss", "top_accuracy"]),
        ({"x": {"a": {"loss": 1}, "b": {"loss": 1}}}, ["a/loss", "b/loss"]),
        ({"sums": [1, 2, 3, 4]}, ["sums/0", "sums/1", "sums/2"]),
        (7, ["output"]),
        ("text", []),
    ],
)
def test_the_headline_has_short_distinct_names(output, names):
    found = metrics.collect([{"round": 1, "output": output}])
    assert [name for name, _ in metrics.headline(found, most=3)] == names
