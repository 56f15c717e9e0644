from collections import OrderedDict

import numpy as np
import pytest
import tensorflow as tf

import mapreduce
import tfbackend as tff
from tests.learning import small_models
from tests.mapreduce import programs
from tests.mapreduce.programs import local
from tests.source_lines import next_line
from tfbackend import errors
from tfbackend.language.intrinsics import at_clients
from tfbackend.rounds.round import Round
from tfbackend.runtime.kernel import Kernel

DATA = {"a": 1.0, "b": 2.0, "c": 4.0, "d": 8.0}


def verify(program, data=DATA, **options):
    return mapreduce.verify(program, data, **{"rounds": 1, **options})


def aggregating(zero=0.0, accumulate=lambda a, b: a + b, merge=lambda a, b: a + b, work=None):
    """The program, and the line of its aggregation. Its `fine` is never at fault."""
    lines = []

    @tff.federated_computation(at_clients(np.float32))
    def program(values):
        fine = tff.federated_sum(values)
        values = values if work is None else tff.federated_map(local(work), values)
        steps = (local(accumulate), local(merge), local(lambda total: total))
        lines.append(next_line())
        total = tff.federated_aggregate(values, zero, *steps)
        return tff.federated_zip(OrderedDict(fine=fine, total=total))

    return program, lines[0]


@pytest.mark.parametrize(
    ("fault", "piece", "demand"),
    [
        ({"zero": 100.0}, "zero", "identity"),
        ({"merge": lambda a, b: (a + b) / 2}, "merge", "associative"),
        ({"merge": lambda a, b: a}, "merge", "commutative"),
        ({"merge": lambda a, b: tf.maximum(a, b)}, "merge", "as `accumulate` would"),
    ],
)
def test_a_careless_aggregate_is_caught(fault, piece, demand):
    program, line = aggregating(**fault)
    found = verify(program)
    assert not found and found.disagreement.piece == piece
    assert found.disagreement.leaf.startswith("output.total, from the federated_aggregate at")
    assert found.disagreement.leaf.endswith(line) and demand in found.disagreement.advice


def test_random_work_does_not_hide_a_bad_zero():
    program, _ = aggregating(zero=100.0, work=lambda x: x + tf.random.uniform([]))
    assert verify(program).disagreement.piece == "zero"


def test_an_answer_that_grappler_changes_is_traced_to_its_graph(unfenced):
    program, _ = aggregating(work=lambda x: (x + 1e8) - 1e8)
    disagreement = verify(program).disagreement
    assert (disagreement.piece, disagreement.leaf.partition(",")[0]) == ("work", "output.total")
    assert (disagreement.expected, disagreement.found) == (
        "before Grappler: 0.0",
        "after Grappler: 1.0",
    )
    assert verify(program, grappler_config=programs.BYPASS)


def test_two_stages_verify_over_several_rounds():
    found = verify(programs.spread(), clients_per_round=3, rounds=2)
    assert found and (found.rounds, found.clients) == (2, 3)
    assert found.leaves == ("state", "output.mean", "output.squares")
    assert found.random_at_clients == found.random_at_server == ()


def test_random_values_are_told_from_the_others():
    noisy = local(lambda x: (x, x + tf.random.normal([])))

    @tff.federated_computation(at_clients(np.float32))
    def program(values):
        exact, jittered = tff.federated_sum(tff.federated_map(noisy, values))
        _, private = tff.federated_map(noisy, exact)
        return tff.federated_zip(OrderedDict(exact=exact, jittered=jittered, private=private))

    found = verify(program)
    assert found.disagreement is None
    assert (found.random_at_clients, found.random_at_server) == (
        ("output.jittered",),
        ("output.private",),
    )


@pytest.mark.slow
def test_a_keras_model_with_dropout_verifies():
    clients = dict(zip("abc", small_models.cohort(), strict=True))
    found = verify(programs.keras_fed_avg(), clients)
    assert found.disagreement is None
    assert "state.global_model_weights.trainable[0]" in found.random_at_clients


@pytest.mark.parametrize(("engine", "piece"), [(Kernel, "kernel"), (Round, "Beam")])
def test_a_fault_in_an_engine_is_caught(monkeypatch, engine, piece):
    original = engine.fold

    def faulty(self, *args):
        result = original(self, *args)
        accumulator = result.accumulator if engine is Kernel else result.accumulator.contents
        accumulator[1] = accumulator[1] + 1
        return result

    monkeypatch.setattr(engine, "fold", faulty)
    disagreement = verify(aggregating()[0]).disagreement
    assert (disagreement.piece, disagreement.leaf) == (piece, "output.fine")


def test_a_program_that_fails_names_the_client():
    with pytest.raises(errors.RunError, match="client 'b'"):
        verify(programs.process(0, programs.secure_round()), {"a": 1, "b": 256})
