"""The facts about a package that `tfbackend describe` shows."""

from __future__ import annotations

import dataclasses
from typing import Any

from google.protobuf import text_format

from tfbackend.compiler.staged import Stage
from tfbackend.graphs import grappler, inspection, sizes
from tfbackend.language import blocks
from tfbackend.mapreduce import package_contents
from tfbackend.mapreduce.package import Package
from tfbackend.runtime import kernel, staged_runner


def describe(package: Package, runner: staged_runner.StagedRunner | None = None) -> dict[str, Any]:
    """A package's types, stages, graphs and Grappler config, as JSON values. No graph is run.

    The stages are those of `runner`, or by default those of a run with no flags.
    """
    contents, state_type, own_type = package.contents, package.state_type, package.client_state_type
    runner = runner or staged_runner.StagedRunner(package.staged)
    graphs = {
        role: _graph(graph, contents.nodes_before_grappler[role])
        for role, graph in contents.graphs.items()
    }
    return {
        "kind": "package",
        "fingerprint": package.fingerprint,
        "types": {
            "round": str(contents.round_type),
            "state": None if state_type is None else str(state_type),
            "client_state": None if own_type is None else str(own_type),
            "client": str(package.client_type),
            "output": str(package.output_type),
        },
        "stages": [
            _stage(stage, index, runner.stages[index].kernel.fast_path())
            for index, stage in enumerate(package.staged.stages)
        ],
        "graphs": graphs,
        "grappler": {
            "bypassed": grappler.is_bypassed(package.grappler_config),
            "config": text_format.MessageToString(package.grappler_config),
        },
        "file_operations": sorted(
            {op for graph in graphs.values() for op in graph["file_operations"]}
        ),
        "op_libraries": [
            dataclasses.asdict(library) | {"ops": list(library.ops)}
            for library in contents.op_libraries
        ],
        "has_model": package.model_export is not None,
        "has_keras_model": contents.keras_config is not None,
        "privacy": None if package.privacy is None else package.privacy.to_json(),
    }


def _stage(stage: Stage, index: int, fast_path: kernel.FastPath) -> dict[str, Any]:
    _, down = map(sizes.of_type, stage.prepare.type_signature.result.children())
    up, _ = map(sizes.of_type, stage.work.type_signature.result.children())
    return {
        "graphs": [package_contents.role_of(piece, index) for piece in stage.pieces()],
        "bytes_down": down.bytes,
        "bytes_down_is_exact": down.is_exact,
        "bytes_up": up.bytes,
        "bytes_up_is_exact": up.is_exact,
        "has_custom_aggregate": stage.has_custom_aggregate,
        "fast_path": not fast_path.blockers,
        "fast_path_blockers": list(fast_path.blockers),
        "xla": fast_path.xla,
        "xla_blockers": list(fast_path.xla_blockers),
        "xla_least_batches": fast_path.xla_least_batches,
    }


def _graph(graph: blocks.CompiledComputation, nodes_before_grappler: int) -> dict[str, Any]:
    return {
        "nodes_before_grappler": nodes_before_grappler,
        "nodes_after_grappler": inspection.count_nodes(graph),
        "is_random": inspection.is_random(graph),
        "file_operations": sorted(inspection.file_operations(graph)),
    }
