"""Mime Lite, Adafactor, debug measurements and saved models."""

import tempfile

import numpy as np
import tensorflow as tf

from tests.conformance.support import (
    BATCH_SPEC,
    OD,
    aggregate,
    f32,
    linear_model,
    raises,
    regression_clients,
    train,
)


def _trained(process):
    return OD(
        trained=train(process, regression_clients(), 3),
        state=str(process.initialize.type_signature.result.member.client_work),
    )


def case_weighted_mime_lite(tff):
    optimizers = tff.learning.optimizers
    return _trained(
        tff.learning.algorithms.build_weighted_mime_lite(
            linear_model(tff), optimizers.build_sgdm(0.05, 0.9), optimizers.build_sgdm(0.5)
        )
    )


def case_unweighted_mime_lite(tff):
    adagrad = tff.learning.optimizers.build_adagrad(0.1)
    return _trained(tff.learning.algorithms.build_unweighted_mime_lite(linear_model(tff), adagrad))


def case_mime_lite_with_a_schedule(tff):
    return _trained(
        tff.learning.algorithms.build_mime_lite_with_optimizer_schedule(
            linear_model(tff),
            lambda number: 0.1 / tf.cast(number + 1, tf.float32),
            tff.learning.optimizers.build_adam(5.0),
        )
    )


def case_adafactor(tff):
    random, build = np.random.RandomState(0), tff.learning.optimizers.build_adafactor

    def draw():
        shapes = ([], [3], [2, 3], [2, 2, 3])
        return [tf.constant(random.normal(size=shape), tf.float32) for shape in shapes]

    def steps(optimizer):
        weights = draw()
        state = optimizer.initialize([tf.TensorSpec.from_tensor(each) for each in weights])
        for _ in range(4):
            state, weights = optimizer.next(state, weights, draw())
        return OD(weights=weights, hparams=list(optimizer.get_hparams(state)))

    other = OD(beta_2_decay=-0.5, epsilon_1=0.1, epsilon_2=2.0, clip_threshold=0.5)
    return OD(
        relative=steps(build(0.6)),
        fixed=steps(build(0.9, relative_step=False, **other)),
        negative=raises(ValueError, build, -1.0),
    )


def case_debug_measurements(tff):
    def measured(add, factory, dtype, *weights):
        values = [(f32(-1, -3, -5), dtype(2)), (f32(-1, -3, 1), dtype(0)), (f32(4, 0, 1), dtype(1))]
        value_type = tff.to_type((tff.TensorType(np.float32, [3]), dtype))
        process = add(factory).create(value_type, *[tff.TensorType(np.float32)] * len(weights))
        return aggregate(process, (values, *weights))

    learning, aggregators = tff.learning, tff.aggregators
    return OD(
        weighted=measured(
            learning.add_debug_measurements, aggregators.MeanFactory(), np.float32, [1.0, 2.0, 4.0]
        ),
        mixed=measured(
            learning.add_debug_measurements_with_mixed_dtype, aggregators.SumFactory(), np.float64
        ),
    )


def case_a_saved_model(tff):
    start = tf.keras.initializers.Constant(0.25)
    network = tf.keras.Sequential(
        [tf.keras.Input(shape=(2,)), tf.keras.layers.Dense(1, kernel_initializer=start)]
    )
    models = tff.learning.models
    model = models.from_keras_model(network, tf.keras.losses.MeanSquaredError(), BATCH_SPEC)
    with tempfile.TemporaryDirectory() as folder:
        models.save(model, folder)
        loaded = models.load(folder)
    batch = next(iter(regression_clients()[0]))
    output = loaded.forward_pass(batch)
    totals = loaded.report_local_unfinalized_metrics()
    return OD(
        output=list(output),
        predictions=loaded.predict_on_batch(batch["x"], training=False),
        loss=loaded.metric_finalizers()["loss"](totals["loss"]),
        weights=[each.numpy() for each in loaded.trainable_variables],
        empty_path=raises(ValueError, models.load, ""),
    )
