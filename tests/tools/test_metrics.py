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


def learning(train, rejected=0):
    work = {"train": train, "rejected_clients": rejected}
    server = {"aggregator": {"clipped_count": 1}, "finalizer": {"update_non_finite": 0}}
    return {"distributor": {"bytes": 4}, "client_work": work, **server}


def test_the_user_s_metrics_come_first_and_bookkeeping_last():
    train = {"num_examples": 4, "f1": [0.1, 0.2], "auc": 0.5, "loss": 1.0}
    found = metrics.collect([{"round": 1, "clients": 2, "output": learning(train)}])
    own, books = metrics.split(found)
    assert found == own + books
    assert [name for name, _ in metrics.headline(found, most=9)] == ["loss", "auc", "f1/0", "f1/1"]
    assert len(books) == 5


def test_a_loss_over_no_examples_is_no_point_of_its_curve():
    outputs = [learning({"loss": 2.0, "num_examples": 4}), learning({"loss": 0, "num_examples": 0})]
    records = [{"round": n, "clients": 2, "output": o} for n, o in enumerate(outputs, 1)]
    assert metrics.collect(records)[0].training == {1: 2.0}


def test_an_element_is_paired_with_its_own_vector_s():
    record = {"round": 1, "output": {"recall": [1, 2]}, "eval": {"precision": [3, 4]}}
    assert all(not (m.training and m.evaluation) for m in metrics.collect([record]))
