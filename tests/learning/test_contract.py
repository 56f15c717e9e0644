"""Every algorithm and aggregator reaches the same state directly and from a saved package."""

from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf

import beam_pipelines
import mapreduce
import tfbackend as tff
from tests.learning.small_models import (
    algorithms,
    client,
    fed_avg,
    linear_functional,
    linear_keras,
    optimizers,
    wrap,
)
from tests.learning.test_variable_models import Linear
from tfbackend.language import leaves

aggregators = tff.aggregators
Private = aggregators.DifferentiallyPrivateFactory
SGD = optimizers.build_sgdm(0.1)
ROUNDS = 2


def normalised_model():
    return wrap(keras.Sequential([keras.layers.BatchNormalization(), keras.layers.Dense(1)]))


def quantile():
    return aggregators.PrivateQuantileEstimationProcess.no_noise(1.0, 0.5, 0.3)


ALGORITHMS = {
    "fed_avg": lambda: fed_avg(normalised_model, server=optimizers.build_adam(0.1)),
    "unweighted_fed_avg": lambda: algorithms.build_unweighted_fed_avg(Linear, SGD),
    "fed_prox": lambda: algorithms.build_weighted_fed_prox(
        linear_functional(), 0.5, SGD, optimizers.build_yogi(0.1)
    ),
    "unweighted_fed_prox": lambda: algorithms.build_unweighted_fed_prox(
        linear_functional(), 0.5, optimizers.build_adagrad(0.1)
    ),
    "schedule": lambda: algorithms.build_weighted_fed_avg_with_optimizer_schedule(
        linear_functional(), keras.optimizers.schedules.CosineDecay(0.1, 4), optimizers.build_sgdm
    ),
    "fed_sgd": lambda: algorithms.build_fed_sgd(linear_functional(), optimizers.build_adamw(0.1)),
    "fed_eval": lambda: algorithms.build_fed_eval(linear_keras),
    "robust_aggregator": lambda: fed_avg(
        linear_functional(), model_aggregator=tff.learning.robust_aggregator()
    ),
    "secure_aggregator": lambda: fed_avg(
        linear_functional(),
        model_aggregator=tff.learning.secure_aggregator(),
        metrics_aggregator=tff.learning.metrics.secure_sum_then_finalize,
    ),
    "dp_aggregator": lambda: algorithms.build_unweighted_fed_avg(
        linear_functional(), SGD, model_aggregator=tff.learning.dp_aggregator(0.0, 3)
    ),
}

AGGREGATORS = {
    "sum": aggregators.SumFactory,
    "mean": aggregators.MeanFactory,
    "unweighted_mean": aggregators.UnweightedMeanFactory,
    "clipping": lambda: aggregators.clipping_factory(quantile(), aggregators.MeanFactory()),
    "zeroing": lambda: aggregators.zeroing_factory(quantile(), aggregators.SumFactory()),
    "secure_sum": lambda: aggregators.SecureSumFactory(quantile()),
    "secure_modular_sum": lambda: aggregators.SecureModularSumFactory(5),
    "sampling": lambda: aggregators.UnweightedReservoirSamplingFactory(3),
    "concat": lambda: aggregators.concat_factory(aggregators.SumFactory()),
    "as_weighted": lambda: aggregators.as_weighted_aggregator(aggregators.SumFactory()),
    "measurements": lambda: aggregators.add_measurements(
        aggregators.SumFactory(),
        client_measurement_fn=lambda value: OrderedDict(
            quantized=aggregators.secure_quantized_sum(value, -4.0, 4.0)
        ),
    ),
    "private_fixed": lambda: Private.gaussian_fixed(0.0, 3, 1.0),
    "private_adaptive": lambda: Private.gaussian_adaptive(0.0, 3, clipped_count_stddev=0.0),
}


def assert_same_from_a_package(process, direct_data, client_rows, folder, **options):
    reference = tff.backends.test.create_reference_execution_context()
    with tff.framework.get_context_stack().install(reference):
        state = process.initialize()
        for _ in range(ROUNDS):
            state, output = process.next(state, direct_data)

    mapreduce.Package.from_process(process).save(folder / "package")
    run = beam_pipelines.run_rounds(
        mapreduce.Package.load(folder / "package"),
        {str(i): tf.data.Dataset.from_tensor_slices(rows) for i, rows in enumerate(client_rows)},
        ROUNDS,
        folder / "run",
        pipeline_options=["--runner=inline"],
        **options,
    )
    both = tff.to_type((run.package.state_type, run.package.output_type))
    packaged = leaves.flatten_value((run.state(), run.output()), both)
    direct = leaves.flatten_value((state, output), both)
    for path, left, right in zip(leaves.leaf_paths(both), packaged, direct, strict=True):
        assert np.all(np.isfinite(left)), path
        np.testing.assert_allclose(left, right, rtol=1e-4, atol=1e-5, err_msg=path)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * n.endswith("_aggregator")) for n in ALGORITHMS],
)
def test_algorithm(name, tmp_path):
    sizes = list(enumerate([3, 2, 6]))
    rows = [client(seed, size, batch=size)[0] for seed, size in sizes]
    batches = [client(seed, size, batch=2) for seed, size in sizes]
    assert_same_from_a_package(ALGORITHMS[name](), batches, rows, tmp_path, batch_size=2)


def test_k_means(tmp_path):
    points = [client(seed, 4, batch=4)[0][0] for seed in range(3)]
    process = algorithms.build_fed_kmeans(2, (2,), random_seed=(1, 2))
    assert_same_from_a_package(process, list(map(list, points)), points, tmp_path)


@pytest.mark.parametrize("name", AGGREGATORS)
def test_aggregator(name, tmp_path):
    factory, values = AGGREGATORS[name](), 2 * client(0, 3, batch=3)[0][0]
    if name == "secure_modular_sum":
        values = np.int32(np.abs(values) * 3)
    value_type = tff.TensorType(values.dtype, [2])
    is_weighted = isinstance(factory, aggregators.WeightedAggregationFactory)
    inner = factory.create(value_type, *[tff.TensorType(np.float32)] * is_weighted)
    weigh = tff.tensorflow.computation(lambda value: tf.cast(value[0] ** 2, tf.float32), value_type)
    in_order = tff.tensorflow.computation(lambda result: tf.sort(result, axis=0))

    @tff.federated_computation(inner.state_type, tff.FederatedType(value_type, tff.CLIENTS))
    def next_fn(state, value):
        output = inner.next(state, value, *[tff.federated_map(weigh, value)] * is_weighted)
        result = tff.federated_map(in_order, output.result) if name == "sampling" else output.result
        return output.state, tff.federated_zip((result, output.measurements))

    process = tff.templates.IterativeProcess(inner.initialize, next_fn)
    assert_same_from_a_package(process, list(values), values[:, np.newaxis], tmp_path)
