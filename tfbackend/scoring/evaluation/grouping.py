"""Whether a model's overall metrics depend on how the rows are grouped into clients."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tfbackend.graphs import bindings, inspection
from tfbackend.language import types
from tfbackend.scoring.evaluation.model import EvaluatedModel

_BATCHES = {"BatchDatasetV2": 2, "ParallelBatchDataset": 3}  # The input that is `drop_remainder`.
# With these alone, every row gives the same examples whichever client has it.
_ROW_BY_ROW = frozenset(
    {
        "CacheDataset", "CacheDatasetV2", "FilterDataset", "MapDataset",
        "OptionsDataset", "ParallelMapDataset", "ParallelMapDatasetV2", "PrefetchDataset",
        "RepeatDataset", "ShuffleDataset", "ShuffleDatasetV2", "ShuffleDatasetV3", "UnbatchDataset",
        *_BATCHES,
    }
)  # fmt: skip


def why_it_matters(model: EvaluatedModel) -> str | None:
    """A reason why the grouping may change the metrics; None if it is known not to."""
    if not model.is_by_client:
        return "the program given as --eval may do anything with a client's rows"
    if model.own_type is not None:
        return "each client has a part of the model to itself"
    if not isinstance(model.source.client_type, types.SequenceType):
        return "the program does not take a sequence of rows"
    preprocess = model.source.contents.graphs["preprocess"]
    if (
        others := set(filter(inspection.is_tf_data, inspection.operations(preprocess)))
        - _ROW_BY_ROW
    ):
        return f"the dataset computation uses {min(others)}"
    graph = bindings.read_graph(preprocess).graph_def
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    if any(map(_may_drop_rows, bodies)):
        return "the dataset computation drops each client's last, short batch"
    return None


def _may_drop_rows(nodes: Iterable[Any]) -> bool:
    by_name = {node.name: node for node in nodes}

    def is_false(tensor: str) -> bool:
        node = by_name.get(tensor.partition(":")[0])
        if node is None or node.op != "Const":
            return False
        return list(node.attr["value"].tensor.bool_val) == [False]

    batches = (node for node in by_name.values() if node.op in _BATCHES)
    return not all(is_false(node.input[_BATCHES[node.op]]) for node in batches)
