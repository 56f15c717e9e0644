"""Labels, losses, weights and metrics, each with its own output. The answers are by hand."""

from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.learning.small_models import (
    KERNEL,
    SPEC,
    assert_close,
    fed_avg,
    linear_network,
    models,
    one_round,
    wrap,
)

MSE, MAE = keras.losses.MeanSquaredError(), keras.losses.MeanAbsoluteError()
X = tf.constant([[1.0, 0.0], [2.0, 0.0]])
# The model says price = [1, 2] and demand = [10, 20], so the errors are [1, 3] and [2, 6].
PRICE, DEMAND = tf.constant([[2.0], [5.0]]), tf.constant([[12.0], [26.0]])


def market(container=list, names=("price", "demand")):
    x = keras.Input([2])
    outputs = [
        layers.Dense(1, kernel_initializer=keras.initializers.Constant(factor), name=name)(x)
        for name, factor in zip(names, (1, 10), strict=True)
    ]
    named = zip(names, outputs, strict=True)
    return keras.Model(x, container(outputs if container in (list, tuple) else named))


def spec_of(batch):
    return tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), batch)


def figures(network, batch, **options):
    model = wrap(network, spec_of(batch), **options)
    model.forward_pass(batch)
    totals = model.report_local_unfinalized_metrics()
    return {name: float(fn(totals[name])) for name, fn in model.metric_finalizers().items()}


def gap(name="gap"):
    return keras.metrics.MeanAbsoluteError(name)


@pytest.mark.parametrize("outputs", [list, tuple, dict, OrderedDict])
@pytest.mark.parametrize("labels", [dict, OrderedDict])
def test_everything_that_is_named_meets_its_output(outputs, labels):
    weights = {"demand": tf.constant([1.0, 0.0])}
    found = figures(
        market(outputs),
        (X, labels(demand=DEMAND, price=PRICE), weights),
        loss={"demand": MAE, "price": MSE},
        loss_weights={"price": 2},
        metrics={"demand": gap(), "price": [gap()]},
        weighted_metrics={"demand": [gap()]},
    )
    expected = {"price_gap": 2, "demand_gap": 4, "demand_weighted_gap": 2, "loss": 2 * 5 + 1}
    assert found == expected | {"num_examples": 2, "num_batches": 1}


@pytest.mark.parametrize(
    ("labels", "loss", "expected"),
    [
        (OrderedDict(price=PRICE, demand=DEMAND), [MSE, MAE], 5 + 4),
        ((PRICE, DEMAND), {"demand": MAE, "price": MSE}, 5 + 4),
        ({"a": PRICE, "b": DEMAND}, [MSE, MAE], 5 + 4),
        ((PRICE, DEMAND), MSE, 5 + 20),
        ((PRICE, DEMAND), lambda y, p: tf.abs(tf.subtract(y, p)), 2 + 4),
        ((PRICE, DEMAND), lambda y, p: MAE(y[0] + y[1], p[0] + p[1]), 6),
        (DEMAND, [None, MAE], 4),
        ({"demand": DEMAND}, {"demand": MAE}, 4),
    ],
)
def test_lists_go_by_position_and_one_loss_serves_each_output(labels, loss, expected):
    assert figures(market(), (X, labels), loss=loss)["loss"] == expected


def test_a_list_of_metrics_has_one_for_each_output_or_else_is_for_them_all():
    batch = (X, (PRICE, DEMAND))
    found = figures(market(), batch, metrics=[gap(), gap()])
    assert (found["price_gap"], found["demand_gap"]) == (2, 4)
    assert figures(market(), batch, metrics=[gap()])["gap"] == 3


def test_names_that_keras_makes_up_do_not_depend_on_earlier_models():
    for _ in range(2):
        found = figures(market(names=[None] * 2), (X, (PRICE, DEMAND)), metrics=[[gap()], [gap()]])
        assert (found["dense_gap"], found["dense_1_gap"]) == (2, 4)


def test_a_plain_function_gets_floats_of_the_outputs_shape_and_is_weighted():
    network = keras.Sequential([keras.Input([2]), layers.Dense(1, kernel_initializer="ones")])
    batch = {"x": X, "y": tf.constant([2, 5]), "sample_weight": tf.constant([3.0, 1.0])}
    found = figures(network, batch, loss=lambda y, p: tf.square(y - p), metrics=[gap()])
    assert (found["loss"], found["gap"]) == ((3 * 1 + 9) / 2, 2)


def test_a_loss_with_no_reduction_is_summed_for_its_gradient():
    model = wrap(linear_network(), loss=keras.losses.MeanAbsoluteError(reduction=None))
    assert model.forward_pass((X, PRICE)).loss == 1.375 + 3.875
    assert model.report_local_unfinalized_metrics()["loss"] == [1.375 + 3.875, 2]


def test_a_functional_model_is_given_the_sample_weights():
    def update(state, labels, output, sample_weight):
        return OrderedDict(weight=state["weight"] + tf.reduce_sum(sample_weight))

    model = models.FunctionalModel(
        initial_weights=((KERNEL,), ()),
        predict_on_batch_fn=lambda weights, x, training: x @ weights[0][0],
        loss_fn=lambda output, label, weight: tf.reduce_sum(weight * output[:, 0]),
        metrics_fns=(lambda: OrderedDict(weight=0.0), update, lambda state: state),
        input_spec=(*SPEC, tf.TensorSpec([None])),
    )
    weights, measured = one_round(fed_avg(model), [[(X.numpy(), PRICE.numpy(), [3.0, 0.5])]])
    assert_close(weights.trainable, [KERNEL - 0.1 * np.float32([[3 * 1 + 0.5 * 2], [0]])])
    assert measured["client_work"]["train"]["weight"] == 3.5


def two_shapes():
    x = keras.Input([2])
    return keras.Model(x, [layers.Dense(1)(x), layers.Dense(2)(x)])


@pytest.mark.parametrize(
    ("build", "labels", "options", "message"),
    [
        (market, {"prise": PRICE, "demand": DEMAND}, {}, r"labels \['prise'\] match none"),
        (market, {"cost": PRICE, "amount": DEMAND}, {}, r"which are \['price', 'demand'\]"),
        (market, {"price": PRICE}, {"loss": [MSE, MSE]}, "'demand' there is a loss but no labels"),
        (market, (PRICE, DEMAND), {"loss": [MSE] * 3}, "2 outputs, but the list of losses has 3"),
        (market, (PRICE, DEMAND), {"loss_weights": {"cost": 1}}, r"\['cost'\] match none"),
        (market, (PRICE, DEMAND), {"metrics": {"cost": [gap()]}}, r"\['cost'\] match none"),
        (market, (PRICE, DEMAND), {"metrics": [[gap()]] * 2}, "given twice"),
        (two_shapes, (PRICE, X), {"metrics": [gap()]}, "not clear which"),
    ],
)
def test_what_has_no_output_is_refused_when_the_model_is_wrapped(build, labels, options, message):
    with pytest.raises(ValueError, match=message):
        wrap(build(), spec_of((X, labels)), **options)


def test_a_part_of_a_batch_that_nothing_would_read_is_refused():
    with pytest.raises(ValueError, match=r"\['weight'\].*'sample_weight'"):
        wrap(linear_network(), {"x": SPEC[0], "y": SPEC[1], "weight": tf.TensorSpec([None])})
