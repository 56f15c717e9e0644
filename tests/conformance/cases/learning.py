"""tff.learning, judged by model weights and training metrics after a few rounds."""

import numpy as np
import tensorflow as tf

from tests.conformance.support import (
    BATCH_SPEC,
    OD,
    batches,
    dataset,
    f32,
    leaves,
    linear_model,
    map_reduce_round,
    plain,
    raises,
    regression_clients,
    train,
)


def _sgd(tff, rate=0.1, **kwargs):
    return tff.learning.optimizers.build_sgdm(rate, **kwargs)


def _fed_avg(tff, model=None, **kwargs):
    return tff.learning.algorithms.build_weighted_fed_avg(
        model or linear_model(tff), _sgd(tff), **kwargs
    )


def _keras_model():
    constant = tf.keras.initializers.Constant
    return tf.keras.Sequential(
        [
            tf.keras.Input(shape=(2,)),
            tf.keras.layers.Dense(
                2,
                activation="tanh",
                kernel_initializer=constant(0.25),
                bias_initializer=constant(0.125),
            ),
            tf.keras.layers.Dense(1, kernel_initializer=constant(-0.5)),
        ]
    )


def _steps(optimizer):
    """Applies three fixed gradients eagerly and returns the weights after each."""
    weights = OD(w=tf.constant([1.0, -2.0]), b=tf.constant(0.5))
    state = optimizer.initialize(tf.nest.map_structure(tf.TensorSpec.from_tensor, weights))
    trail = []
    for w, b in (([0.5, -1.0], 2.0), ([0.25, 0.0], -1.0), ([-1.5, 3.0], 0.125)):
        state, weights = optimizer.next(state, weights, OD(w=tf.constant(w), b=tf.constant(b)))
        trail.append(weights)
    return trail


def case_weighted_fed_avg(tff):
    process = _fed_avg(tff)
    first = process.next(process.initialize(), regression_clients())
    return OD(
        trained=train(process, regression_clients(), 3),
        output=type(first).__name__,
        metrics=list(first.metrics),
        aggregator=first.metrics["aggregator"],
        finalizer=first.metrics["finalizer"],
        takes=str(process.next.type_signature.parameter[1]),
        weights_type=str(process.get_model_weights.type_signature.result),
    )


def case_unweighted_fed_avg(tff):
    return train(
        tff.learning.algorithms.build_unweighted_fed_avg(linear_model(tff), _sgd(tff)),
        regression_clients(),
    )


def case_fed_avg_with_stateful_optimizers(tff):
    process = tff.learning.algorithms.build_weighted_fed_avg(
        linear_model(tff),
        client_optimizer_fn=_sgd(tff, 0.05, momentum=0.9),
        server_optimizer_fn=tff.learning.optimizers.build_adam(0.1),
    )
    return train(process, regression_clients(), 3)


def case_fed_avg_with_clipping_aggregator(tff):
    clipping = tff.aggregators.clipping_factory(0.5, tff.aggregators.MeanFactory())
    return train(_fed_avg(tff, model_aggregator=clipping), regression_clients())


def case_fed_sgd(tff):
    process = tff.learning.algorithms.build_fed_sgd(
        linear_model(tff), server_optimizer_fn=_sgd(tff, 0.2)
    )
    return train(process, regression_clients())


def case_fed_prox(tff):
    process = tff.learning.algorithms.build_weighted_fed_prox(linear_model(tff), 2.0, _sgd(tff))
    return OD(
        trained=train(process, regression_clients()),
        negative=raises(
            ValueError,
            tff.learning.algorithms.build_weighted_fed_prox,
            linear_model(tff),
            -1.0,
            _sgd(tff),
        ),
    )


def case_fed_eval(tff):
    process = tff.learning.algorithms.build_fed_eval(linear_model(tff))
    weights = tff.learning.models.ModelWeights((f32([2], [-1]), f32(0)), (f32(0.25),))
    first = process.next(
        process.set_model_weights(process.initialize(), weights), regression_clients()
    )
    second = process.next(first.state, regression_clients()[:1])
    return OD(
        metrics=[o.metrics["client_work"]["eval"] for o in (first, second)],
        weights=process.get_model_weights(second.state),
    )


def case_client_with_nan(tff):
    poisoned = [*regression_clients(), batches([[np.nan, 1.0, 1.0]])]
    return train(_fed_avg(tff), poisoned)


def case_client_without_examples(tff):
    process = _fed_avg(tff)
    alone = process.next(process.initialize(), [batches([])])
    return OD(
        among_others=train(process, [*regression_clients(), batches([])], 1),
        alone=OD(
            weights=process.get_model_weights(alone.state), finalizer=alone.metrics["finalizer"]
        ),
    )


def case_fed_avg_through_map_reduce_form(tff):
    process, mapreduce = (
        _fed_avg(tff, server_optimizer_fn=_sgd(tff, 1.0, momentum=0.5)),
        tff.backends.mapreduce,
    )
    form = mapreduce.get_map_reduce_form_for_computation(process.next)
    state = mapreduce.get_state_initialization_computation(process.initialize)()
    for groups in ([[0, 1, 2]], [[2], [1, 0]]):
        state, metrics = map_reduce_round(tff, form, state, regression_clients(), groups)
    return OD(
        weights=leaves(tff, process.get_model_weights(state)),
        train=plain(tff, metrics)["client_work"]["train"],
        direct=train(process, regression_clients()),
    )


def case_sgdm(tff):
    optimizer = _sgd(tff, 0.1, momentum=0.5)
    state = optimizer.initialize(tf.TensorSpec([2], tf.float32))
    return OD(
        plain=_steps(_sgd(tff)),
        momentum=_steps(optimizer),
        hparams=OD((k, float(v)) for k, v in optimizer.get_hparams(state).items()),
        negative_rate=raises(ValueError, _sgd, tff, -1.0),
    )


def case_adaptive_optimizers(tff):
    build = tff.learning.optimizers
    return OD(
        adam=_steps(build.build_adam(0.1)),
        adagrad=_steps(build.build_adagrad(0.1)),
        yogi=_steps(build.build_yogi(0.1)),
        rmsprop=_steps(build.build_rmsprop(0.1)),
        adamw=_steps(build.build_adamw(0.1, weight_decay=0.1)),
    )


def case_adaptive_server_optimizers(tff):
    build = tff.learning.optimizers
    optimizers = OD(
        adagrad=build.build_adagrad(0.2),
        yogi=build.build_yogi(0.1),
        rmsprop=build.build_rmsprop(0.05),
    )
    return OD(
        (
            name,
            train(_fed_avg(tff, server_optimizer_fn=o), regression_clients())["weights"].trainable,
        )
        for name, o in optimizers.items()
    )


def case_k_means(tff):
    process = tff.learning.algorithms.build_fed_kmeans(2, (2,))
    state = process.set_model_weights(process.initialize(), f32([0, 0], [5, 5]))
    data = [dataset([[0, 1], [1, 0], [6, 6]], np.float32), dataset([[7, 5], [-1, -1]], np.float32)]
    rounds = []
    for _ in range(2):
        output = process.next(state, data)
        state = output.state
        rounds.append(
            OD(centroids=process.get_model_weights(state), work=output.metrics["client_work"])
        )
    return rounds


def case_from_keras_model(tff):
    def model_fn():
        return tff.learning.models.from_keras_model(
            _keras_model(),
            loss=tf.keras.losses.MeanSquaredError(),
            input_spec=BATCH_SPEC,
            metrics=[tf.keras.metrics.MeanAbsoluteError()],
        )

    return train(_fed_avg(tff, model_fn), regression_clients())


def case_functional_model_from_keras(tff):
    model = tff.learning.models.functional_model_from_keras(
        _keras_model(),
        loss_fn=tf.keras.losses.MeanSquaredError(),
        input_spec=BATCH_SPEC,
        metrics_constructor=OD(mae=tf.keras.metrics.MeanAbsoluteError),
    )
    return OD(
        initial=model.initial_weights, trained=train(_fed_avg(tff, model), regression_clients())
    )


def case_model_weights_and_keras(tff):
    model = _keras_model()
    weights = tff.learning.models.ModelWeights.from_model(model)
    before = [np.array(w) for w in weights.trainable]
    tff.learning.models.ModelWeights([w + 1.0 for w in before], []).assign_weights_to(model)
    return OD(before=before, frozen=list(weights.non_trainable), after=model.get_weights())
