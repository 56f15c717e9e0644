"""tff.aggregators, judged by results and measurements."""

import numpy as np
import tensorflow as tf

from tests.conformance.support import OD, aggregate, clients, f32, i32, raises, secure

UPDATES = [
    OD(v=f32(3, 0), s=4.0),
    OD(v=f32(0.3, -0.4), s=0.0),
    OD(v=f32(-12, 0), s=5.0),
]  # Norms 5, 0.5 and 13.
WEIGHTS = [1.0, 2.0, 5.0]


def _types(tff):
    return tff.to_type(OD(v=(np.float32, [2]), s=np.float32)), tff.TensorType(np.float32)


def case_sum(tff):
    factory = tff.aggregators.SumFactory()
    process = factory.create(tff.to_type([np.int32, (np.float64, [2])]))
    return OD(
        rounds=aggregate(process, [[[1, np.ones(2)], [4, np.array([0.5, 2.0])]]], [[]]),
        weighted=process.is_weighted,
        result_type=str(process.next.type_signature.result.result),
        classes=[
            isinstance(factory, tff.aggregators.UnweightedAggregationFactory),
            isinstance(process, tff.templates.AggregationProcess),
        ],
        placed=raises(TypeError, factory.create, clients(tff, np.int32)),
    )


def case_mean(tff):
    process = tff.aggregators.MeanFactory().create(*_types(tff))
    guarded = tff.aggregators.MeanFactory(no_nan_division=True).create(*_types(tff))
    return OD(
        rounds=aggregate(process, [UPDATES, WEIGHTS], [UPDATES, [0.0] * 3]),
        weighted=process.is_weighted,
        guarded=aggregate(guarded, [UPDATES, [0.0] * 3]),
        integers=raises(
            TypeError,
            tff.aggregators.MeanFactory().create,
            tff.TensorType(np.int32),
            _types(tff)[1],
        ),
    )


def case_unweighted_mean(tff):
    factory = tff.aggregators.UnweightedMeanFactory()
    ignoring = tff.aggregators.as_weighted_aggregator(factory).create(*_types(tff))
    return OD(
        plain=aggregate(factory.create(_types(tff)[0]), [UPDATES]),
        ignoring=aggregate(ignoring, [UPDATES, WEIGHTS]),
    )


def case_clipping(tff):
    summed = tff.aggregators.clipping_factory(1.0, tff.aggregators.SumFactory()).create(
        _types(tff)[0]
    )
    averaged = tff.aggregators.clipping_factory(6.5, tff.aggregators.MeanFactory()).create(
        *_types(tff)
    )
    return OD(summed=aggregate(summed, [UPDATES]), averaged=aggregate(averaged, [UPDATES, WEIGHTS]))


def case_zeroing(tff):
    def run(updates, **kwargs):
        factory = tff.aggregators.zeroing_factory(4.5, tff.aggregators.SumFactory(), **kwargs)
        return aggregate(factory.create(_types(tff)[0]), [updates])

    return OD(
        largest_entry=run(UPDATES),
        euclidean=run(UPDATES, norm_order=2.0),
        infinite=run([*UPDATES[:2], OD(v=f32(np.inf, 0), s=0.0)]),
    )


def case_quantile_estimation(tff):
    process = tff.aggregators.PrivateQuantileEstimationProcess.no_noise(
        initial_estimate=1.0, target_quantile=0.75, learning_rate=0.5, multiplier=2.0, increment=1.0
    )
    state, reports = process.initialize(), []
    for _ in range(3):
        reports.append(process.report(state))
        state = process.next(state, [0.5, 1.2, 3.0, 8.0])
    return OD(reports=reports, is_estimation=isinstance(process, tff.templates.EstimationProcess))


def case_adaptive_clipping(tff):
    norm = tff.aggregators.PrivateQuantileEstimationProcess.no_noise(1.0, 0.8, 1.0)
    process = tff.aggregators.clipping_factory(norm, tff.aggregators.MeanFactory()).create(
        *_types(tff)
    )
    return aggregate(process, *[[UPDATES, WEIGHTS]] * 3)


def case_differential_privacy_without_noise(tff):
    dp = tff.aggregators.DifferentiallyPrivateFactory
    fixed = dp.gaussian_fixed(noise_multiplier=0.0, clients_per_round=4.0, clip=2.0)
    adaptive = dp.gaussian_adaptive(
        0.0, 3.0, initial_l2_norm_clip=1.0, learning_rate=0.5, clipped_count_stddev=0.0
    )
    return OD(
        fixed=aggregate(fixed.create(_types(tff)[0]), [UPDATES]),
        adaptive=aggregate(adaptive.create(_types(tff)[0]), [UPDATES], [UPDATES]),
        negative_noise=raises(ValueError, dp.gaussian_fixed, -1.0, 4.0, 2.0),
    )


def case_secure_sum(tff):
    integers = tff.aggregators.SecureSumFactory(10, -2).create(tff.TensorType(np.int32, [2]))
    floats = tff.aggregators.SecureSumFactory(4.5).create(_types(tff)[0])
    with secure(tff):
        return OD(
            integers=aggregate(integers, [[i32(1, 20), i32(-5, 3), i32(2, 2)]]),
            floats=aggregate(floats, [UPDATES]),
        )


def case_secure_modular_sum(tff):
    processes = [
        tff.aggregators.SecureModularSumFactory(8, symmetric).create(tff.TensorType(np.int32, [3]))
        for symmetric in (False, True)
    ]
    with secure(tff):
        return [aggregate(p, [[i32(7, 1, -3), i32(6, 2, 1)]])[0]["result"] for p in processes]


def case_added_measurements(tff):
    norm = tff.tensorflow.computation(lambda u: tf.linalg.global_norm([u["v"], u["s"]]))
    factory = tff.aggregators.add_measurements(
        tff.aggregators.SumFactory(),
        client_measurement_fn=lambda u: OD(largest=tff.federated_max(tff.federated_map(norm, u))),
        server_measurement_fn=lambda u: OD(total_norm=tff.federated_map(norm, u)),
    )
    inner = tff.aggregators.add_measurements(
        tff.aggregators.MeanFactory(),
        client_measurement_fn=lambda u, w: OD(weight=tff.federated_sum(w)),
    )
    return OD(
        weighted=aggregate(inner.create(*_types(tff)), [UPDATES, WEIGHTS]),
        unweighted=aggregate(factory.create(_types(tff)[0]), [UPDATES]),
    )


def case_robust_aggregator(tff):
    process = tff.learning.robust_aggregator().create(*_types(tff))
    return aggregate(
        process, [[*UPDATES, OD(v=f32(10000.0, 0), s=0.0)], [*WEIGHTS, 1.0]], [UPDATES, WEIGHTS]
    )
