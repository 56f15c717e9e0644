"""Takes the sample of clients out of the output of a `Package.evaluation`."""

from __future__ import annotations

from typing import Any

from tfbackend.language import leaves, types
from tfbackend.mapreduce.model_use import client_sample
from tfbackend.rounds.values import Leaves
from tfbackend.runs.spread import summary


def split(output: Leaves, output_type: Any) -> tuple[Leaves, types.Type, summary.Spread | None]:
    """The output less its sample, the type of that, and the sample's spread if there is one."""
    if not client_sample.is_in(output_type):
        return output, output_type, None
    *rest, clients, rows = output
    metrics_type = output_type["client_work"]["eval"]["current_round_metrics"]
    metrics = zip(summary.metric_names(metrics_type), leaves.leaf_types(metrics_type), strict=True)
    names = [name for name, leaf in metrics if client_sample.is_scalar_number(leaf)]
    spread = summary.summarise(dict(zip(names, rows.T, strict=True)), int(clients))
    return rest, types.StructType(output_type.items()[:-1]), spread
