"""Programs that evaluate a package's model, made from its stored graphs alone.

The state is the weights and, for a personalised model, what each client keeps. It starts as zeros,
so that it holds no copy of the model.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfbackend import errors
from tfbackend.graphs import sizes, specs
from tfbackend.language import leaves, types
from tfbackend.language.computation import ConcreteComputation
from tfbackend.language.placements import CLIENTS, SERVER
from tfbackend.mapreduce.model_use import client_sample
from tfbackend.mapreduce.package_contents import Contents
from tfbackend.templates.iterative import IterativeProcess
from tfbackend.tracing import operators
from tfbackend.tracing.federated import federated_computation
from tfbackend.tracing.tensorflow import tensorflow_computation

_Package = TypeVar("_Package")

MAX_COLUMNS = 1_000  # For one metric, in a table by client.
_WAY_ON = (
    "Name a program that evaluates the model with --eval, in `tfbackend evaluate` or `tfbackend "
    "run`. `build_fed_eval` makes one."
)
_WAY_ON_FROM_0_1_0 = (
    "For a run, add --eval with the PROGRAM that it trained, or any that evaluates its model, to "
    "`tfbackend evaluate`. For a package, package the PROGRAM again."
)


class StoredEvaluation:
    """A package's stored graphs, as the steps of a federated computation."""

    def __init__(self, contents: Contents) -> None:
        self._graphs: dict[str, Any] = {
            role: ConcreteComputation.from_building_block(contents.graphs[role])
            for role in ("preprocess", "evaluate", "finalize_metrics", "personalize")
            if role in contents.graphs
        }
        self._signature = contents.signature()
        self.metrics_type = self._graphs["finalize_metrics"].type_signature.result

    def work(self, state: Any, data: Any) -> tuple[Any, Any]:
        """At each client: its metrics' totals, and its number of examples."""
        weights = operators.federated_broadcast(state["weights"])
        if "personalize" in self._graphs:
            weights = operators.federated_map(self._graphs["personalize"], (state["own"], weights))
        batches = operators.federated_map(self._graphs["preprocess"], data)
        totals, num_examples = operators.federated_map(self._graphs["evaluate"], (weights, batches))
        return totals, num_examples

    def finalize(self, totals: Any) -> Any:
        """The metrics of those totals, at the same placement."""
        return operators.federated_map(self._graphs["finalize_metrics"], totals)

    def process(self, one_round: Callable[[Any, Any], Any], **at_clients: Any) -> IterativeProcess:
        """The process whose `next` is `one_round`. `at_clients` types more parts of its state."""
        weights_type = self._graphs["evaluate"].type_signature.parameter[0]
        if "personalize" in self._graphs:
            at_clients = {"own": self._signature.client_state, **at_clients}
        placed = OrderedDict(weights=types.FederatedType(weights_type, SERVER))
        placed |= {name: types.FederatedType(part, CLIENTS) for name, part in at_clients.items()}

        @federated_computation
        def initialize() -> Any:
            others = {n: operators.federated_broadcast(_zeros(t)) for n, t in at_clients.items()}
            return OrderedDict(weights=_zeros(weights_type), **others)

        @federated_computation(OrderedDict(weights=weights_type, **at_clients), weights_type)
        def set_model_weights(state: Any, weights: Any) -> Any:
            return OrderedDict(weights=weights, **{name: state[name] for name in at_clients})

        data_type = types.FederatedType(self._signature.client, CLIENTS)
        process: Any = IterativeProcess(
            initialize, federated_computation(one_round, placed, data_type)
        )
        process.set_model_weights = set_model_weights
        return process


def with_sample(stored: StoredEvaluation) -> IterativeProcess:
    """Its output is `build_fed_eval`'s after one round, and then a `client_sample`."""

    def one_round(state: Any, client_data: Any) -> Any:
        totals, num_examples = stored.work(state, client_data)
        metrics = stored.finalize(operators.federated_sum(totals))
        figures = OrderedDict(current_round_metrics=metrics, total_rounds_metrics=metrics)
        output: dict[str, Any] = OrderedDict(
            distributor=(),
            client_work=OrderedDict(eval=figures),
            aggregator=OrderedDict(mean_value=(), mean_weight=()),
            finalizer=(),
        )
        output[client_sample.FIELD] = client_sample.aggregate(stored.finalize(totals), num_examples)
        return state, operators.federated_zip(output)

    return stored.process(one_round)


def by_client(stored: StoredEvaluation) -> IterativeProcess:
    """Its output is the metrics, and it leaves `figures` as the last part of each client's state.

    Those are the client's number of examples, and then each of its metrics that `fits_a_row`.
    """
    leaf_types = leaves.leaf_types(stored.metrics_type)

    @tensorflow_computation(stored.metrics_type, np.float32)
    def figures(metrics: Any, num_examples: tf.Tensor) -> Any:
        pairs = zip(leaves.flatten_value(metrics, stored.metrics_type), leaf_types, strict=True)
        return num_examples, *(value for value, leaf in pairs if fits_a_row(leaf))

    def one_round(state: Any, client_data: Any) -> Any:
        totals, count = stored.work(state, client_data)
        new_state = OrderedDict((name, state[name]) for name, _ in state.type_signature.items())
        new_state["figures"] = operators.federated_map(figures, (stored.finalize(totals), count))
        return new_state, stored.finalize(operators.federated_sum(totals))

    return stored.process(one_round, figures=figures.type_signature.result)


def fits_a_row(leaf: Any) -> bool:
    """Whether a metric of that type is few enough real numbers to give each a column."""
    is_real = client_sample.is_real(leaf) or leaf.dtype == bool
    return is_real and sizes.of_type(leaf).is_exact and math.prod(leaf.shape) <= MAX_COLUMNS


def is_stored(contents: Contents) -> bool:
    """Whether a package has the graphs of an evaluation."""
    return "evaluate" in contents.graphs


def compiled(
    from_process: Callable[[Any, Any], _Package],
    contents: Contents,
    build: Callable[[StoredEvaluation], IterativeProcess],
) -> _Package:
    """The package of `with_sample` or `by_client`. Raises `InputError` if there can be none."""
    if contents.no_evaluation:
        raise _refusal(contents.no_evaluation, _WAY_ON)
    if not is_stored(contents):
        raise _refusal("it was packaged by release 0.1.0", _WAY_ON_FROM_0_1_0)
    try:
        return from_process(build(StoredEvaluation(contents)), contents.grappler_config)
    except (TypeError, ValueError) as error:
        raise _refusal(f"compiling it failed: {str(error).rstrip('.')}", _WAY_ON) from error


def _refusal(reason: str, way_on: str) -> errors.InputError:
    return errors.InputError(f"The program holds no evaluation: {reason}.\n{way_on}")


def _zeros(value_type: types.Type) -> Any:
    def zeros() -> Any:
        parts = map(specs.leaf_spec, leaves.leaf_types(value_type))
        values = [tf.zeros([size or 0 for size in part.shape], part.dtype) for part in parts]
        return leaves.pack_value(values, value_type)

    return operators.federated_eval(tensorflow_computation(zeros), SERVER)
