"""What clients gain from fine-tuning a model on their own data (Wang et al., 2019)."""

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfbackend.aggregators import checks
from tfbackend.aggregators.sampling import federated_sample
from tfbackend.language import types
from tfbackend.language.computation import Computation
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.learning.models import batches, conversion, core
from tfbackend.learning.models.variable import VariableModel
from tfbackend.learning.models.variable_core import Method
from tfbackend.learning.models.weights import ModelWeights
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation

_BASELINE = "baseline_metrics"


def build_personalization_eval_computation(
    model_fn: Callable[[], VariableModel],
    personalize_fn_dict: Mapping[str, Callable[[], Callable[..., Any]]],
    baseline_evaluate_fn: Callable[[VariableModel, tf.data.Dataset], Any],
    max_num_clients: int = 100,
) -> Computation:
    """Returns the computation from model weights and clients' data to those clients' metrics.

    A client's data is a mapping of `train_data` and `test_data`, two datasets of single examples.
    The result has the baseline's metrics under `baseline_metrics`, and each strategy's under its
    name. Each metric has a row for each client, in an order that is random and the same for all.

    Args:
        model_fn: Returns a `VariableModel`. It is called once.
        personalize_fn_dict: By name, functions of no arguments that each return a strategy:
            TensorFlow code, `(model, train_data, test_data) -> metrics`. Each strategy starts from
            the given weights, with every other variable as it was made.
        baseline_evaluate_fn: TensorFlow code, `(model, test_data) -> metrics`.
        max_num_clients: The most clients to report, chosen at random.
    """
    checks.count(max_num_clients, "max_num_clients")
    _check_names(personalize_fn_dict)
    model = _model_of(model_fn)
    example = tf.nest.map_structure(_unbatched, batches.as_specs(model.input_spec))
    examples = types.SequenceType(batches.as_type(example))
    data_type = types.to_type(collections.OrderedDict(train_data=examples, test_data=examples))
    weights_type = conversion.weights_type_from_model(model)
    variables = [variable.ref() for variable in tf.nest.flatten(ModelWeights.from_model(model))]

    def run(fn: Any, what: str, weights: Any, *datasets: Any) -> Any:
        method = Method(_with_autograph(fn, model, what), *map(tf.type_spec_from_value, datasets))
        values = dict(zip(variables, tf.nest.flatten(weights), strict=True))
        metrics, _ = method(values, core.Seeds(), *datasets)
        if metrics is None:
            raise TypeError(f"{what} returns nothing. It must return its metrics, by name.")
        return metrics

    strategies = {name: build() for name, build in personalize_fn_dict.items()}

    @tensorflow_computation(weights_type, data_type)
    def measure(weights: ModelWeights, data: Any) -> Any:
        train, test = data["train_data"], data["test_data"]
        metrics = collections.OrderedDict()
        metrics[_BASELINE] = run(baseline_evaluate_fn, "`baseline_evaluate_fn`", weights, test)
        for name, strategy in strategies.items():
            metrics[name] = run(strategy, f"The strategy {name!r}", weights, train, test)
        return metrics

    @federated_computation(
        types.FederatedType(weights_type, SERVER), types.FederatedType(data_type, CLIENTS)
    )
    def personalization_eval(server_model_weights: Any, federated_client_input: Any) -> Any:
        weights = operators.federated_broadcast(server_model_weights)
        metrics = operators.federated_map(measure, (weights, federated_client_input))
        return federated_sample(metrics, max_num_clients)

    return personalization_eval


def _check_names(builders: Any) -> None:
    if not isinstance(builders, Mapping):
        raise TypeError(f"`personalize_fn_dict` must be a mapping; got {type(builders).__name__}.")
    for name, build in builders.items():
        if not isinstance(name, str) or not callable(build):
            raise TypeError(
                "`personalize_fn_dict` must map names to functions of no arguments that return "
                f"strategies; got {name!r}: {build!r}."
            )
    if _BASELINE in builders:
        raise ValueError(f"{_BASELINE!r} names the baseline's metrics. Rename that strategy.")


def _model_of(model_fn: Any) -> VariableModel:
    model = model_fn() if callable(model_fn) else model_fn
    if not isinstance(model, VariableModel):
        raise TypeError(
            f"`model_fn` must return a VariableModel; got {type(model).__name__}. "
            "`learning.models.from_keras_model` and `model_from_functional` make one."
        )
    return model


def _unbatched(spec: Any) -> Any:
    if spec.shape.rank == 0:
        raise ValueError(f"Each part of `input_spec` needs a batch dimension; got {spec}.")
    return spec._unbatch()


def _with_autograph(fn: Any, model: VariableModel, what: str) -> Callable[..., Any]:
    """Without AutoGraph, a Python loop over a dataset would never end."""
    if not callable(fn):
        raise TypeError(f"{what} must be a function of a model and datasets; got {fn!r}.")
    is_traced = isinstance(fn, tf.types.experimental.PolymorphicFunction)
    return functools.partial(fn, model) if is_traced else tf.function(functools.partial(fn, model))
