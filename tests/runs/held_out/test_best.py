"""Which round is the best, from the figures that a run has logged."""

import random

import numpy as np
import pytest

from tfbackend import errors
from tfbackend.runs.directory import Commit
from tfbackend.runs.held_out import best, scores
from tfbackend.runs.held_out.scores import Direction


def commits(*rounds, on="data", first=1, **fields):
    """Rounds with those figures, laid out as `build_fed_eval` does. None was not evaluated."""
    made = []
    for number, figures in enumerate(rounds, first):
        record = {"round": number, **fields}
        if figures is not None:
            both = {"current_round_metrics": figures, "total_rounds_metrics": figures}
            record["eval"] = {"client_work": {"eval": both}, "aggregator": {"norm": 1.0}}
        made.append(Commit(record, "checkpoint.npz", evaluated_on=on))
    return made


def losses(*values, **options):
    return commits(*({"loss": value} for value in values), **options)


def number(rounds, metric=None):
    return best.find(rounds, metric, kept=range(100)).number


def test_the_lowest_loss_is_the_best_and_the_earliest_wins_a_tie():
    found = best.find([*losses(3, 1, 2, 1), *commits(None, first=5)], None, range(6))
    assert (found.number, found.reason) == (2, "the lowest held-out loss of 4 evaluated rounds, 1")


def test_a_loss_that_is_not_finite_or_is_over_no_examples_is_never_the_best():
    empty = commits({"loss": 0.0, "num_examples": 0}, first=4)
    unusable = [*losses("NaN", "-Infinity", "Infinity"), *empty]
    assert number([*unusable, *losses(9.0, "NaN", first=5)]) == 5
    with pytest.raises(errors.InputError, match="never a finite number"):
        number(unusable)


def test_a_round_whose_marker_is_lost_hides_no_other():
    assert number([*losses(2, 1), Commit(losses(3, first=3)[0].record)]) == 2


def test_a_round_does_not_win_by_losing_clients():
    assert number([*losses(2, 3), *losses(1, first=3, eval_failed_clients=1)]) == 1


def test_only_rounds_that_were_evaluated_as_the_newest_are_compared():
    rounds = [*losses(1, 2), *losses(0.5, on="other", first=3), *losses(4, 3, on="new", first=4)]
    found = best.find(rounds, None, range(6))
    assert (found.number, found.compared, found.not_comparable) == (5, 2, 3)
    assert number([*rounds, *losses(2, first=6)]) == 1


FIGURES = commits(
    {"loss": 1, "sparse_categorical_accuracy": 0.5, "gain": 2, "a": {"f1": 1}, "b": {"f1": 0}},
    {"loss": 2, "sparse_categorical_accuracy": 0.9, "gain": 1, "a": {"f1": 0}, "b": {"f1": 1}},
)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("accuracy", 2),
        ("sparse_categorical_accuracy", 2),
        ("min:accuracy", 1),
        ("max:gain", 1),
        ("min:gain", 2),
        ("a/f1", 1),
        ("b/f1", 2),
    ],
)
def test_a_metric_is_named_by_its_ending(metric, expected):
    assert number(FIGURES, metric) == expected


@pytest.mark.parametrize(
    ("rounds", "metric", "message"),
    [
        (FIGURES, "gain", "best:min:gain or --round best:max:gain"),
        (FIGURES, "f1", "several metrics .* a/f1, b/f1"),
        (FIGURES, "norm", "no metric 'norm'. Name one of loss, sparse_categorical_accuracy, gain"),
        (commits({"mae": 1}), None, "no metric 'loss'.* best:mae"),
        (commits({"counts": [1, 2], "note": "text"}), None, "no single number"),
        (commits(None), None, "No round of this run was evaluated"),
    ],
)
def test_what_cannot_be_settled_is_refused(rounds, metric, message):
    with pytest.raises(errors.InputError, match=message):
        number(rounds, metric)


def test_a_best_round_without_a_checkpoint_is_not_replaced_in_silence():
    with pytest.raises(errors.InputError, match=r"Round 2 had the lowest.* kept is --round 3"):
        best.find(losses(3, 1, 2), None, kept=[1, 3])


@pytest.mark.parametrize(
    ("names", "direction"),
    [
        (
            "loss head_loss root_mean_squared_error RMSE error_rate false_negatives",
            Direction.LOWEST,
        ),
        ("top_5_accuracy auc_1 f1_score mean_io_u precision_at_recall MeanIoU", Direction.HIGHEST),
        ("score loss_reduction accuracy_gap neg_mean_squared_error gloss cosine_similarity", None),
    ],
)
def test_only_a_plain_name_settles_the_direction(names, direction):
    assert {scores.direction_of((name,)) for name in names.split()} == {direction}


@pytest.mark.parametrize("seed", range(5))
def test_the_leaders_are_the_rounds_that_any_metric_would_pick(seed):
    draw = random.Random(seed)
    table = np.array([[draw.randrange(8) for _ in range(3)] for _ in range(30)])
    rounds = commits(
        *({"loss": a, "auc": b, "x": c, "num_batches": 1} for a, b, c in table.tolist())
    )
    leaders = best.Leaders()
    for commit in rounds:
        leaders.add(commit)
    lowest, highest = table.argmin(axis=0) + 1, table.argmax(axis=0) + 1
    expected = {"loss": lowest[0], "auc": highest[1], "min:x": lowest[2], "max:x": highest[2]}
    assert {metric: number(rounds, metric) for metric in expected} == expected
    assert leaders.rounds == set(expected.values())
