"""A total of integers is the true one or an error, and one of 16-bit floats is kept wider."""

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tests.runtime.engines import engine, on_both_engines  # noqa: F401
from tfbackend import errors

slow = pytest.mark.slow
INTEGERS = [np.int32, np.int64, np.uint64] + [
    pytest.param(dtype, marks=slow) for dtype in (np.int8, np.int16, np.uint8, np.uint16, np.uint32)
]
HALVES = [np.float16, pytest.param(ml_dtypes.bfloat16, marks=slow)]


def over_clients(operator, member):
    return tff.federated_computation(lambda x: operator(x), tff.FederatedType(member, tff.CLIENTS))


@on_both_engines
@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_sum_of_integers_is_judged_by_its_true_total(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    cases = [[], [high], [high - 1, 1], [high, 1], [high] * 3, [high // 2 + 1] * 8]
    if low:
        cases += [[low, -1], [low + 1, -1], [high, high, low, low], [low, low, high, high, 5]]
    in_sequence = tff.federated_computation(lambda x: tff.sequence_sum(x), tff.SequenceType(dtype))
    for total in (over_clients(tff.federated_sum, dtype), in_sequence):
        for terms in cases:
            if low <= sum(terms) <= high:
                assert total(list(map(dtype, terms))) == sum(terms)
                continue
            with pytest.raises((ValueError, errors.RunError), match=f"{dtype.__name__}. Cast"):
                total(list(map(dtype, terms)))


@slow
def test_a_run_blames_no_client_and_no_task_for_an_overflow(tmp_path):
    def run(name, terms):
        total, clients = over_clients(tff.federated_sum, np.int32), dict(enumerate(terms))
        options = {"shards": 2, "max_failed_fraction": 0.9, "pipeline_options": ["--runner=inline"]}
        return beam_pipelines.run_rounds(total, clients, 1, tmp_path / name, **options).output()

    large = 2_000_000_000
    assert run("fits", [large, large, -large, 5 - large]) == 5
    with pytest.raises(errors.RunError, match="overflows int32") as raised:
        run("overflows", [large, large, 1, 1])
    assert "client" not in str(raised.value)


@slow
def test_an_exported_report_refuses_an_overflow(tmp_path):
    total = over_clients(tff.federated_sum, np.int32)
    mapreduce.export_saved_model(mapreduce.Package.from_process(total), tmp_path / "model")
    model = tf.saved_model.load(str(tmp_path / "model"))
    report = model.signatures["report"]
    count, wide = sorted(report.structured_input_signature[1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="overflows int32"):
        report(**{count: tf.constant(2, tf.int64), wide: tf.constant(2**31, tf.int64)})


@on_both_engines
@pytest.mark.parametrize("dtype", HALVES)
def test_a_large_tensor_of_halves_has_a_wide_total(dtype):
    member = tff.TensorType(dtype, [1025])
    assert (over_clients(tff.federated_sum, member)([np.ones(1025, dtype)] * 4096) == 4096).all()
    assert (
        over_clients(tff.federated_mean, member)([np.full(1025, 1024, dtype)] * 99) == 1024
    ).all()


@pytest.mark.parametrize(
    "kind", ["weighted", *(pytest.param(k, marks=slow) for k in ("plain", "dp"))]
)
def test_an_aggregators_mean_of_halves_does_not_overflow(kind):
    member, values = tff.TensorType(np.float16, [2]), [np.full(2, 1000, np.float16)] * 100
    if kind == "weighted":
        process = tff.aggregators.MeanFactory().create(member, tff.TensorType(np.float16))
        output = process.next(process.initialize(), values, [np.float16(900)] * 100)
    else:
        private = tff.aggregators.DifferentiallyPrivateFactory.gaussian_fixed(0.0, 100, 1e4)
        process = (private if kind == "dp" else tff.aggregators.UnweightedMeanFactory()).create(
            member
        )
        output = process.next(process.initialize(), values)
    assert output.result.dtype == np.float16
    assert output.result.tolist() == [1000, 1000]
