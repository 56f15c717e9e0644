"""A package, or a trained model, as a SavedModel that needs only TensorFlow."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbackend import errors, storage, waits
from tfbackend.folders import FolderKind
from tfbackend.formats import Format
from tfbackend.graphs import specs
from tfbackend.language import blocks, leaves, types
from tfbackend.learning.model_export import ModelExport
from tfbackend.mapreduce import package_contents, secure_uploads, signature_functions
from tfbackend.mapreduce.named_tensors import NamedTensors
from tfbackend.mapreduce.package import Package
from tfbackend.mapreduce.row_predictions import raw_signature
from tfbackend.runtime.arguments import packing
from tfbackend.runtime.server_function import ServerFunction

_LOGGER = logging.getLogger(__name__)

FORMAT = Format("export", version=1)
STRUCTURE = "assets.extra/structure.json"
KERAS_MODEL = "model.keras"
_SERVING = "serving_default"

_FILES = r"saved_model\.pb|fingerprint\.pb|variables/variables\.(index|data-\d+-of-\d+)"
FOLDER = FolderKind(
    FORMAT,
    re.compile("|".join([_FILES, re.escape(STRUCTURE), re.escape(KERAS_MODEL)])),
    marker=STRUCTURE,
    seal="saved_model.pb",
)


@waits.on("Writing the SavedModel")
def write(
    package: Package,
    path: storage.Path,
    state: Any,
    field_columns: Sequence[Sequence[str]] | None = None,
) -> None:
    """Exports the model in `state`; or the round, if there is no state or no model.

    `field_columns` are the columns from which training read each field of a row.
    """
    FOLDER.check_replaceable(path)
    state_leaves = None
    if state is not None:
        if package.state_type is None:
            raise errors.InputError("This program keeps no state, so export it without one.")
        state_leaves = packing.pack_value(state, package.state_type)
        if package.privacy is not None:
            state_leaves = package.privacy.with_new_trees(state_leaves)
    saved = _SavedModel(package)
    model, weights = package.model_export, None
    if state_leaves is not None and model is not None and package.get_model_weights is not None:
        get_weights = package.contents.graphs["get_model_weights"]
        weights = ServerFunction(get_weights, package.grappler_config)(state_leaves)
        saved.add_prediction(weights, field_columns)
    else:
        saved.add_round(state_leaves)
    with FOLDER.writing(path) as draft:
        saved.save(draft)
        if weights is not None and model is not None and model.keras_config is not None:
            _save_keras_model(model, weights, os.path.join(draft, KERAS_MODEL))


class _SavedModel:
    """Signatures under construction, and the structure of their flat tensors."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self._graphs = package.contents.graphs
        self._module = tf.Module()
        self._signatures: dict[str, Any] = {}
        self._structure: dict[str, Any] = {"format": FORMAT.name, "format_version": FORMAT.version}

    def add_round(self, trained_state: Sequence[np.ndarray] | None) -> None:
        package = self._package
        state_type = types.StructType([]) if package.state_type is None else package.state_type
        state = self._documented("state", state_type)
        data = self._documented("data", package.client_type)
        output = self._documented("output", package.output_type)
        self._structure["stages"] = len(package.staged.stages)

        if package.initialize is None:
            self._add_stored("initialize", [], state)
        else:
            self._add_piece("initialize", [], [state])
        if trained_state is not None:
            self._add_stored("state", self._variables(trained_state, state_type), state)
        at_client = [data]
        if package.client_state_type is not None:
            state = NamedTensors("state", package.signature.server_state)
            own = self._documented("client_state", package.client_state_type)
            at_client.insert(0, own)
            if "initialize_clients" in self._graphs:
                self._add_piece("initialize_clients", [own], [own])
        at_server, carried = [state], NamedTensors("carried", types.StructType([]))
        for index in range(len(package.staged.stages)):
            at_server, carried = self._add_stage(index, at_server, at_client, carried)
        self._add_piece("update", at_server, [state, output])

    def add_prediction(
        self, weights: Sequence[np.ndarray], field_columns: Sequence[Sequence[str]] | None
    ) -> None:
        predict = self._graphs["predict"]
        parameter: Any = predict.type_signature.parameter
        variables = self._variables(weights, parameter[0])
        self._signatures[_SERVING] = signature_functions.build(
            _SERVING,
            predict,
            [self._documented("x", parameter[1])],
            [self._documented("predictions", predict.type_signature.result)],
            variables,
        )
        try:
            raw = raw_signature.build(self._package, variables, field_columns)
        except errors.InputError as error:
            _LOGGER.info("`%s` is left out. %s", raw_signature.NAME, error)
        else:
            self._signatures[raw_signature.NAME] = raw.function
            self._structure["columns"] = raw.inputs

    def save(self, folder: str) -> None:
        tf.saved_model.save(self._module, folder, self._signatures)
        text = json.dumps(self._structure, indent=2) + "\n"
        storage.write_bytes(storage.join(folder, STRUCTURE), text.encode())

    def _add_stage(
        self,
        index: int,
        at_server: list[NamedTensors],
        at_client: list[NamedTensors],
        carried_in: NamedTensors,
    ) -> tuple[list[NamedTensors], NamedTensors]:
        """Returns what the server and each client hold after the stage."""
        stage = self._package.staged.stages[index]
        kept, message = _named_results(stage.prepare, "kept", "message")
        upload, carried = _named_results(stage.work, "upload", "carried")
        if self._package.client_state_type is not None and stage is self._package.staged.stages[-1]:
            carried = at_client[0]  # What the last stage leaves with a client is its new state.
        accumulator = NamedTensors("accumulator", stage.zero.type_signature.result)
        other = NamedTensors("other", stage.zero.type_signature.result)
        reported = NamedTensors("reported", stage.report.type_signature.result)
        wiring = {
            "prepare": (at_server, [kept, message]),
            "work": ([*at_client, carried_in, message], [upload, carried]),
            "zero": ([message], [accumulator]),
            "accumulate": ([accumulator, upload], [accumulator]),
            "merge": ([accumulator, other], [accumulator]),
            "report": ([accumulator], [reported]),
        }
        for piece, (inputs, outputs) in wiring.items():
            self._add_piece(package_contents.role_of(piece, index), inputs, outputs)
        for piece in secure_uploads.PARAMETERS:
            if (role := package_contents.role_of(piece, index)) in self._graphs:
                bounds = NamedTensors("bound", self._graphs[role].type_signature.result)
                self._add_piece(role, [], [bounds])
        return [kept, reported], carried

    def _add_piece(
        self, role: str, inputs: Sequence[NamedTensors], outputs: Sequence[NamedTensors]
    ) -> None:
        self._signatures[role] = signature_functions.build(
            role, self._graphs[role], inputs, outputs
        )

    def _add_stored(self, name: str, variables: list[tf.Variable], names: NamedTensors) -> None:
        def stored() -> dict[str, tf.Tensor]:
            return dict(zip(names.specs, map(tf.identity, variables), strict=True))

        self._signatures[name] = tf.function(stored, autograph=False).get_concrete_function()

    def _documented(self, prefix: str, value_type: types.Type) -> NamedTensors:
        tensors = NamedTensors(prefix, value_type)
        self._structure[prefix] = tensors.structure
        self._structure.setdefault("types", {})[prefix] = str(value_type)
        return tensors

    def _variables(self, values: Sequence[np.ndarray], value_type: types.Type) -> list[tf.Variable]:
        """Variables are stored beside the graph, which is then small whatever their size."""
        leaf_specs = map(specs.leaf_spec, leaves.leaf_types(value_type))
        self._module.values = [
            tf.Variable(tf.constant(value, spec.dtype), trainable=False)
            for value, spec in zip(values, leaf_specs, strict=True)
        ]
        return list(self._module.values)


def _named_results(graph: blocks.CompiledComputation, *prefixes: str) -> list[NamedTensors]:
    return list(map(NamedTensors, prefixes, graph.type_signature.result.children()))


def _save_keras_model(model: ModelExport, weights: Sequence[np.ndarray], path: str) -> None:
    try:
        model.save_keras(weights, path)
    except (TypeError, ValueError, ImportError) as error:
        lacks_code = isinstance(error, ImportError) or "Could not locate" in str(error)
        advice = " For both, import that code and call `mapreduce.export_saved_model`."
        _LOGGER.warning(
            "%s is left out, because Keras cannot rebuild the model%s: %.200s\n"
            "The SavedModel is complete.%s",
            KERAS_MODEL,
            " without its code" * lacks_code,
            re.split(r"(?<=\.) |\n", str(error))[0],
            advice * lacks_code,
        )
