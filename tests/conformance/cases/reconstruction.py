"""Federated reconstruction, and the evaluation of personalisation.

A client's batches are of one size: TFF's `loss` is a mean over batches, and ours over examples.
"""

import collections
import functools

import numpy as np
import tensorflow as tf

from tests.conformance import support
from tests.conformance.support import BATCH_SPEC, OD, batches, f32, plain, raises, sig

_Output = collections.namedtuple("_Output", "predictions labels num_examples")
_MSE = tf.keras.losses.MeanSquaredError


class _User(tf.keras.layers.Layer):
    def build(self, input_shape):
        start = tf.keras.initializers.Constant(0.5)
        self.vector = self.add_weight(name="vector", shape=(1, 2), initializer=start)

    def call(self, inputs):
        return self.vector

    def compute_output_shape(self, input_shape):
        return (1, 2)


class _Close(tf.keras.metrics.Mean):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(tf.abs(y_true - y_pred) <= 1.0)


def _factorisation(tff):
    ids = tf.keras.Input([1])
    items, user = tf.keras.layers.Embedding(4, 2), _User()
    rating = tf.keras.layers.Dot(1)([user(ids), tf.keras.layers.Flatten()(items(ids))])
    return tff.learning.models.ReconstructionModel.from_keras_model_and_layers(
        tf.keras.Model(ids, rating),
        global_layers=[items],
        local_layers=[user],
        input_spec=OD(x=tf.TensorSpec([None, 1], tf.int64), y=tf.TensorSpec([None, 1])),
    )


def _ratings(*pairs):
    table = np.array(pairs, np.int64).reshape(-1, 2)
    rows = OD(x=table[:, :1], y=table[:, 1:].astype(np.float32))
    return tf.data.Dataset.from_tensor_slices(rows).batch(2)


def _own_bias(tff):
    class Model(tff.learning.models.ReconstructionModel):
        input_spec = BATCH_SPEC
        global_trainable_variables = property(lambda self: [self.kernel])
        global_non_trainable_variables = property(lambda self: [self.scale])
        local_trainable_variables = property(lambda self: [self.bias])
        local_non_trainable_variables = property(lambda self: [self.steps])

        def __init__(self):
            self.kernel, self.bias = tf.Variable(f32([0.25], [-0.5])), tf.Variable(0.125)
            self.scale, self.steps = (tf.Variable(v, trainable=False) for v in (2.0, 0.0))

        def forward_pass(self, batch_input, training=True):
            drift = self.steps.assign_add(1.0) / 16
            predictions = self.scale * tf.matmul(batch_input["x"], self.kernel) + self.bias + drift
            return _Output(predictions, batch_input["y"], tf.shape(predictions)[0])

    return Model()


def _rows(count, seed):
    return np.round(np.random.RandomState(seed).uniform(-1, 1, [count, 3]), 2)


def case_matrix_factorisation(tff):
    sgd, algorithms = tff.learning.optimizers.build_sgdm, tff.learning.algorithms
    model_fn = functools.partial(_factorisation, tff)
    shared = {"loss_fn": _MSE, "metrics_fn": lambda: [_Close(name="close")]}
    training = algorithms.build_fed_recon(model_fn, client_optimizer_fn=sgd(0.25), **shared)
    evaluation = algorithms.build_fed_recon_eval(model_fn, **shared)
    clients = [
        _ratings([0, 1], [1, 2], [2, 3], [2, 1], [3, 2], [0, 2], [1, 1], [3, 3]),
        _ratings([1, 1], [3, 1]),
        _ratings([2, 2], [0, 1], [0, 2], [1, 3], [3, 1], [2, 2]),
        _ratings(),
    ]
    table = f32([0.5, 0.25], [1, -0.5], [0.25, 1], [0.75, 0.5])
    state = training.set_model_weights(
        training.initialize(), tff.learning.models.ModelWeights([table], [])
    )
    rounds, metrics = support.deployed(training), []
    for _ in range(2):
        state, figures = rounds.next(state, clients)
        metrics.append(figures["client_work"]["train"])
    weights = training.get_model_weights(state)
    start = evaluation.set_model_weights(evaluation.initialize(), weights)
    return OD(
        state=str(training.initialize.type_signature),
        weights=weights,
        train=metrics,
        evaluates=sig(evaluation.next),
        evaluated=plain(tff, support.deployed(evaluation).next(start, clients).metrics),
    )


def case_own_model_and_options(tff):
    split = tff.learning.models.ReconstructionModel.build_dataset_split_fn(
        recon_epochs=2, recon_steps_max=3, post_recon_epochs=2
    )
    process = tff.learning.algorithms.build_fed_recon(
        lambda: _own_bias(tff),
        loss_fn=_MSE,
        metrics_fn=lambda: [tff.learning.metrics.NumExamplesCounter()],
        server_optimizer_fn=tff.learning.optimizers.build_sgdm(0.5, momentum=0.5),
        client_optimizer_fn=lambda: tf.keras.optimizers.SGD(0.05, momentum=0.5),
        reconstruction_optimizer_fn=tff.learning.optimizers.build_adam(0.1),
        dataset_split_fn=split,
        client_weighting=lambda totals: tf.cast(totals["num_examples"][0], tf.float32) ** 2,
    )
    return support.train(process, [batches(_rows(n, n)) for n in (2, 6, 4)])


def case_model_methods(tff):
    kind = tff.learning.models.ReconstructionModel
    inner = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1)])
    kernel, bias = inner.trainable_variables

    def of_variables(shared, own):
        return kind.from_keras_model_and_variables(
            inner,
            global_trainable_variables=shared,
            global_non_trainable_variables=[],
            local_trainable_variables=own,
            local_non_trainable_variables=[],
            input_spec=BATCH_SPEC,
        )

    def shapes(weights):
        return [[list(variable.shape) for variable in group] for group in weights]

    def parts(split_fn):
        return [list(map(int, part)) for part in split_fn(tf.data.Dataset.range(5))]

    model, mean = of_variables([kernel], [bias]), tf.keras.metrics.Mean(name="mean")
    mean.update_state(f32(1, 2))
    output = model.forward_pass(next(iter(batches(_rows(2, 0)))))
    return OD(
        shared=shapes(kind.get_global_variables(model)),
        own=shapes(kind.get_local_variables(model)),
        only_global=[
            kind.has_only_global_variables(m) for m in (model, of_variables([kernel, bias], []))
        ],
        output=[list(output._fields), output.labels.numpy(), int(output.num_examples)],
        totals=[float(total) for total in kind.read_metric_variables([mean])["mean"]],
        simple=parts(kind.simple_dataset_split_fn),
        default=parts(kind.build_dataset_split_fn()),
        halves=parts(kind.build_dataset_split_fn(2, 5, 3, 4, split_dataset=True)),
        none=parts(kind.build_dataset_split_fn(recon_epochs=0)),
        twice=raises(ValueError, kind.read_metric_variables, [mean, mean]),
        overlap=raises(ValueError, of_variables, [kernel, bias], [bias]),
        missing=raises(ValueError, of_variables, [kernel], []),
        unweighted=raises(
            ValueError,
            tff.learning.algorithms.build_fed_recon,
            lambda: _own_bias(tff),
            loss_fn=_MSE,
            model_aggregator_factory=tff.aggregators.UnweightedMeanFactory(),
        ),
    )


def case_personalization(tff):
    def model_fn():
        inner = tf.keras.Sequential([tf.keras.Input([2]), tf.keras.layers.Dense(1)])
        return tff.learning.models.from_keras_model(inner, _MSE(), BATCH_SPEC)

    @tf.function
    def evaluate(model, dataset):
        model.reset_metrics()
        count = dataset.batch(2).reduce(
            0, lambda n, batch: n + model.forward_pass(batch, training=False).num_examples
        )
        total, weight = model.report_local_unfinalized_metrics()["loss"]
        return OD(count=count, loss=total / weight)

    def strategy(momentum):
        optimizer = tf.keras.optimizers.SGD(0.1, momentum)

        @tf.function
        def personalize(model, train_data, test_data, context=None):
            def step(steps, batch):
                with tf.GradientTape() as tape:
                    loss = model.forward_pass(batch).loss
                weights = model.trainable_variables
                optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
                return steps + 1

            steps = train_data.batch(2).reduce(0, step)
            return OD(steps=steps, after=evaluate(model, test_data))

        return personalize

    build = tff.learning.algorithms.build_personalization_eval_computation
    strategies = OD(plain=lambda: strategy(0.0), heavy=lambda: strategy(0.9))
    computation = build(model_fn, strategies, evaluate)
    weights_type, data_type = computation.type_signature.parameter
    weights = tff.learning.models.ModelWeights([f32([0.25], [-0.5]), f32(0.125)], [])
    process = tff.templates.IterativeProcess(
        tff.federated_computation(lambda: tff.federated_value(weights, tff.SERVER)),
        tff.federated_computation(lambda w, d: (w, computation(w, d)), weights_type, data_type),
    )
    clients = [
        OD(train_data=batches(_rows(n, n)).unbatch(), test_data=batches(_rows(m, 9)).unbatch())
        for n, m in ((5, 1), (0, 2), (4, 3))
    ]
    _, metrics = support.deployed(process).next(weights, clients)
    order = np.argsort(metrics["baseline_metrics"]["count"])
    return OD(
        type=sig(computation),
        metrics=tf.nest.map_structure(lambda column: np.asarray(column)[order], metrics),
        reserved=raises(ValueError, build, model_fn, OD(baseline_metrics=strategy), evaluate),
        no_clients=raises(ValueError, build, model_fn, strategies, evaluate, 0),
    )
