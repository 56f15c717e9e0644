"""Traces the graphs with which a package's model is evaluated, and given its data.

    preprocess          a client's value -> the model's batches
    evaluate            <weights, batches> -> <the metrics' totals, the number of examples>
    finalize_metrics    totals -> metrics
    personalize         <a client's state, weights> -> the weights that it uses; often absent

They are stored as traced, and meet Grappler only in a program that is made from them. None holds
weights, and no fingerprint covers them.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Mapping
from typing import Any

from tfbackend.graphs import inspection
from tfbackend.language import blocks, leaves
from tfbackend.learning.data_path import DataPath
from tfbackend.learning.metrics import aggregators
from tfbackend.learning.models.client_loop import ClientLoop
from tfbackend.learning.models.with_loss import WithLoss
from tfbackend.mapreduce.local_graphs import one_graph
from tfbackend.mapreduce.signature import RoundSignature
from tfbackend.tracing.tensorflow import tensorflow_computation

_Graphs = dict[str, blocks.CompiledComputation]

_MAX_REASON_LENGTH = 600


def trace(program: Any, signature: RoundSignature) -> tuple[_Graphs, str]:
    """The graphs that the program has, by role; and why it cannot be evaluated, or else ""."""
    path = getattr(program, "data_path", None)
    if not isinstance(path, DataPath):
        return {}, "its process was written by hand, so the way from data to model is not known"
    graphs = _as_graphs({"preprocess": path.preprocess(signature.client)})
    if path.no_evaluation is not None:
        return graphs, path.no_evaluation
    # Training never runs this code of the user's, so neither its errors nor its warnings count.
    try:
        with warnings.catch_warnings(action="ignore"):
            evaluating = _as_graphs(_evaluation_parts(path, signature))
    except Exception as error:
        cause = " ".join(str(error).split())[:_MAX_REASON_LENGTH].rstrip(".")
        return graphs, f"evaluating its model raised {type(error).__name__}: {cause}"
    if any(map(inspection.python_operations, evaluating.values())):
        return graphs, "in inference mode its model calls Python, as `tf.py_function` does"
    return graphs | evaluating, ""


def _evaluation_parts(path: DataPath, signature: RoundSignature) -> dict[str, Any]:
    loop = ClientLoop(path.model, training=False)
    model = loop.model
    model.check_summable()
    parts = _measuring_parts(loop)
    metrics_type = parts["finalize_metrics"].type_signature.result
    # The best round and the worst clients go by the loss.
    if not any("loss" in name.lower() for name in leaves.leaf_paths(metrics_type)):
        with_loss = WithLoss(
            model, functools.partial(aggregators.finalized, model.metric_finalizers)
        )
        parts = _measuring_parts(ClientLoop(with_loss, training=False))
    if path.personalize is not None:
        types = signature.client_state, model.weights_type
        parts["personalize"] = tensorflow_computation(path.personalize, *types)
    return parts


def _measuring_parts(loop: ClientLoop) -> dict[str, Any]:
    @tensorflow_computation(loop.model.weights_type, loop.data_type)
    def evaluate(weights: Any, batches: Any) -> Any:
        outcome = loop.run(weights, batches)
        return outcome.metrics, outcome.num_examples

    totals_type, _ = evaluate.type_signature.result
    finalize = aggregators.build_finalizer(loop.model.metric_finalizers, totals_type)
    return {"evaluate": evaluate, "finalize_metrics": finalize}


def _as_graphs(parts: Mapping[str, Any]) -> _Graphs:
    return {
        role: one_graph(part.to_building_block(), f"`{role}`", part.type_signature)
        for role, part in parts.items()
    }
