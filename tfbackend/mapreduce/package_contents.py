"""What a package holds, and how that is laid out in files."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format, text_format

from tfbackend import storage
from tfbackend.compiler.staged import STAGE_PIECES, Stage, StagedComputation
from tfbackend.graphs import private
from tfbackend.graphs.op_libraries import needs
from tfbackend.graphs.op_libraries.files import OpLibrary
from tfbackend.language import blocks, type_protos, types
from tfbackend.learning.weight_tree import Node
from tfbackend.mapreduce import package_files, stored_privacy
from tfbackend.mapreduce.package_files import GRAPPLER_CONFIG, MANIFEST, ROUND_TYPE
from tfbackend.mapreduce.signature import RoundSignature, parse_round_type
from tfbackend.privacy.claim import Privacy
from tfbackend.protos import computation_pb2, package_pb2

LEARNING_PARTS = ("get_model_weights", "set_model_weights", "get_hparams", "set_hparams")
OPTIONAL_PARTS = (*LEARNING_PARTS, "predict")


def role_of(piece: str, stage: int) -> str:
    """The name of a stage's piece: `work` in stage 0, then `work_2`, `work_3`."""
    return f"{piece}_{stage + 1}" if stage else piece


_WIRING = ("inputs", "outputs", "follows")  # The lists of a `Node`, beside its parts.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """Everything in a package.

    Attributes:
        round_type: The type of the round's computation.
        graphs: Every graph by its role, in the order in which they run.
        nodes_before_grappler: The size that each of those graphs had.
        custom_aggregates: `Stage.has_custom_aggregate`, for each stage.
        grappler_config: The merged `ConfigProto`.
        fingerprint: See `fingerprint.py`.
        keras_config: As in `ModelExport`, whose prediction graph has the role `predict`.
        keras_weight_order: As in `ModelExport`.
        privacy: What the plan showed, if the program has privacy noise.
        weight_tree: As in `ModelExport`.
        op_libraries: Where the ops that are not TensorFlow's own come from.
        no_evaluation: Why `graphs` lacks those that evaluate the model (see `model_use/`).
    """

    round_type: types.FunctionType
    graphs: Mapping[str, blocks.CompiledComputation]
    nodes_before_grappler: Mapping[str, int]
    custom_aggregates: tuple[bool, ...]
    grappler_config: Any
    fingerprint: str
    keras_config: str | None = None
    keras_weight_order: tuple[int, ...] = ()
    privacy: Privacy | None = None
    weight_tree: Node | None = None
    op_libraries: tuple[OpLibrary, ...] = ()
    no_evaluation: str = ""

    def signature(self) -> RoundSignature:
        if "initialize" in self.graphs:
            return RoundSignature.of_process(self.round_type)
        return RoundSignature.of_stateless(self.round_type)

    def staged(self) -> StagedComputation:
        stages = tuple(
            Stage(
                **{piece: self.graphs[role_of(piece, index)] for piece in STAGE_PIECES},
                has_custom_aggregate=is_custom,
            )
            for index, is_custom in enumerate(self.custom_aggregates)
        )
        update = self.graphs["update"]
        return StagedComputation(self.round_type, stages, update, self.grappler_config)


def round_graphs(staged: StagedComputation) -> dict[str, blocks.CompiledComputation]:
    """The graphs of a round by role, in the order in which they run."""
    return {role_of(*piece): graph for piece, graph in staged.pieces().items()}


def write(path: storage.Path, contents: Contents) -> None:
    """Writes a package. Equal contents give equal bytes."""
    manifest = json_format.MessageToDict(_manifest(contents), preserving_proto_field_name=True)
    round_type = type_protos.serialize_type(contents.round_type)
    files = {
        MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n",
        ROUND_TYPE: round_type.SerializeToString(deterministic=True),
        GRAPPLER_CONFIG: text_format.MessageToString(contents.grappler_config).encode(),
    }
    for role, graph in contents.graphs.items():
        files[package_files.graph_file(role)] = graph.proto.SerializeToString(deterministic=True)
    package_files.write(path, files)


def read(path: storage.Path) -> Contents:
    """Reads a package, and loads its op libraries. An `InputError` names what is at fault."""
    reader = package_files.Reader(path)
    manifest = reader.parse(MANIFEST, _parse_manifest)
    has_keras_config = manifest.model.HasField("keras_config")
    has_tree = manifest.model.HasField("weight_tree")
    contents = Contents(
        round_type=reader.parse(ROUND_TYPE, parse_round_type),
        graphs={
            graph.role: reader.parse(package_files.graph_file(graph.role), _parse_graph)
            for graph in manifest.graphs
        },
        nodes_before_grappler={g.role: g.nodes_before_grappler for g in manifest.graphs},
        custom_aggregates=tuple(stage.has_custom_aggregate for stage in manifest.stages),
        grappler_config=reader.parse(GRAPPLER_CONFIG, _parse_config),
        fingerprint=manifest.fingerprint,
        keras_config=manifest.model.keras_config if has_keras_config else None,
        keras_weight_order=tuple(manifest.model.keras_weight_order),
        weight_tree=_node(manifest.model.weight_tree) if has_tree else None,
        no_evaluation=manifest.no_evaluation,
    )
    try:
        contents.staged(), contents.signature()
    except KeyError as error:
        raise reader.damaged(MANIFEST, f"lacks the graph {error}") from None
    except TypeError:
        raise reader.damaged(ROUND_TYPE, "is not the type of this package's round") from None
    if manifest.HasField("privacy"):
        privacy = stored_privacy.read(manifest.privacy, contents.staged(), contents.signature())
        contents = dataclasses.replace(contents, privacy=privacy)
    # Reading `initialize` takes three times the model's memory, and only version 1 calls for it.
    skipped = "initialize" if manifest.format_version > 1 else None
    graphs = [graph for role, graph in contents.graphs.items() if role != skipped]
    recorded = [_op_library(library) for library in manifest.op_libraries]
    libraries = needs.provide(graphs, f"The package {os.fspath(path)}", recorded)
    return dataclasses.replace(contents, op_libraries=tuple(recorded) or libraries)


def _manifest(contents: Contents) -> package_pb2.Manifest:
    manifest = package_pb2.Manifest(
        format=package_files.FORMAT.name,
        format_version=package_files.FORMAT.version,
        fingerprint=contents.fingerprint,
        no_evaluation=contents.no_evaluation,
    )
    for role in contents.graphs:
        manifest.graphs.add(role=role, nodes_before_grappler=contents.nodes_before_grappler[role])
    for is_custom in contents.custom_aggregates:
        manifest.stages.add(has_custom_aggregate=is_custom)
    if contents.keras_config is not None:
        manifest.model.keras_config = contents.keras_config
        manifest.model.keras_weight_order[:] = contents.keras_weight_order
    if contents.weight_tree is not None:
        json_format.ParseDict(_fields(contents.weight_tree), manifest.model.weight_tree)
    for library in contents.op_libraries:
        manifest.op_libraries.add(**dataclasses.asdict(library))
    if contents.privacy is not None:
        manifest.privacy.CopyFrom(stored_privacy.to_proto(contents.privacy))
    return manifest


def _parse_manifest(data: bytes) -> package_pb2.Manifest:
    manifest = json_format.Parse(data, package_pb2.Manifest())
    for graph in manifest.graphs:
        if not package_files.FOLDER.files.fullmatch(package_files.graph_file(graph.role)):
            raise ValueError(f"{graph.role!r} is no role of a graph")
    for library in manifest.op_libraries:
        needs.check(_op_library(library))
    return manifest


def _parse_graph(data: bytes) -> blocks.CompiledComputation:
    proto = computation_pb2.Computation.FromString(data)
    if not proto.HasField("tensorflow"):
        raise ValueError("it is not a TensorFlow computation")
    return blocks.CompiledComputation(proto)


def _parse_config(data: bytes) -> Any:
    # As stored, not merged again: a later release's defaults must not change this package.
    return text_format.Parse(data, private.config_pb2.ConfigProto())


def _fields(node: Node) -> dict[str, Any]:
    lists = {name: list(getattr(node, name)) for name in _WIRING}
    return vars(node) | lists | {"parts": [_fields(part) for part in node.parts]}


def _node(stored: package_pb2.Manifest.Node) -> Node:
    fields: dict[str, Any] = {field.name: value for field, value in stored.ListFields()}
    fields |= {name: tuple(getattr(stored, name)) for name in _WIRING}
    fields["parts"] = tuple(map(_node, stored.parts))
    return Node(**fields)


def _op_library(stored: package_pb2.Manifest.OpLibrary) -> OpLibrary:
    return OpLibrary(tuple(stored.ops), stored.file, stored.distribution, stored.version)
