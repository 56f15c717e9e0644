"""A compiled program that needs none of its Python."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from tfbackend import storage
from tfbackend.compiler import unchanged
from tfbackend.compiler.staged import StagedComputation
from tfbackend.language import blocks, types
from tfbackend.language.computation import ConcreteComputation
from tfbackend.learning.model_export import ModelExport
from tfbackend.mapreduce import package_contents, packaging
from tfbackend.mapreduce.model_use import evaluation
from tfbackend.mapreduce.package_contents import Contents
from tfbackend.mapreduce.signature import RoundSignature
from tfbackend.privacy.claim import Privacy


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Package:
    """A round's TensorFlow graphs, its initial state and its types.

    Make one with `from_process` or `load`. A package is a program: run only those you trust.
    """

    contents: Contents

    @classmethod
    def from_process(cls, program: Any, grappler_config: Any = None) -> Package:
        """Compiles a program.

        Args:
            program: An iterative or learning process, or a computation over client data alone.
            grappler_config: A `tf.compat.v1.ConfigProto`, to be merged over the defaults.

        Raises:
            TypeError: The program is not a round, or the config is no `ConfigProto`.
            ValueError: The program needs Python to run, or is too large.
        """
        return cls(packaging.compile_program(program, grappler_config))

    @classmethod
    def load(cls, path: storage.Path) -> Package:
        """Reads a package, and loads any op library that it needs.

        Raises a `ValueError` that names any file that is damaged, or any op that is not installed.
        """
        return cls(package_contents.read(path))

    def save(self, path: storage.Path) -> None:
        """Writes a folder. `path` must be new, empty, or a package, which is then replaced."""
        package_contents.write(path, self.contents)

    @property
    def fingerprint(self) -> str:
        """Equal for packages whose programs differ only in their initial weights."""
        return self.contents.fingerprint

    @property
    def grappler_config(self) -> Any:
        """The user's `ConfigProto` merged over the defaults. It holds at run time too."""
        return self.staged.grappler_config

    @functools.cached_property
    def staged(self) -> StagedComputation:
        """The round, as the stages that runners execute."""
        return self.contents.staged()

    @property
    def initialize(self) -> blocks.CompiledComputation | None:
        """The graph of the initial state; None for a computation over client data alone."""
        return self.contents.graphs.get("initialize")

    @property
    def state_type(self) -> types.Type | None:
        """The type of the state, less its placement; None if there is no state."""
        return self.signature.state

    @property
    def client_type(self) -> types.Type:
        """The type of one client's value."""
        return self.signature.client

    @property
    def output_type(self) -> types.Type:
        """The type of what a round returns beside the state, less its placement."""
        return self.signature.output

    @property
    def client_state_type(self) -> types.Type | None:
        """The type of what a run keeps for each client; None if the state has no such part."""
        return self.signature.client_state

    @property
    def get_model_weights(self) -> ConcreteComputation | None:
        """`state -> weights`, if the program had it."""
        return self._parts.get("get_model_weights")

    @property
    def set_model_weights(self) -> ConcreteComputation | None:
        """`<state, weights> -> state`, if the program had it."""
        return self._parts.get("set_model_weights")

    @property
    def get_hparams(self) -> ConcreteComputation | None:
        """`state -> hyperparameters`, if the program had it."""
        return self._parts.get("get_hparams")

    @property
    def set_hparams(self) -> ConcreteComputation | None:
        """`<state, hyperparameters> -> state`, if the program had it."""
        return self._parts.get("set_hparams")

    @property
    def model_export(self) -> ModelExport | None:
        """The model's prediction graph and Keras config, if the program trains a model."""
        if "predict" not in self._parts:
            return None
        keras_parts = self.contents.keras_config, self.contents.keras_weight_order
        return ModelExport(self._parts["predict"], *keras_parts, self.contents.weight_tree)

    @functools.cached_property
    def evaluation(self) -> Package:
        """A program that evaluates this one's model, through the same dataset computations.

        Give it to `run_rounds` as `evaluation`: its own initial weights are zeros. Its output is
        `build_fed_eval`'s, and a sample of the clients' own figures.

        Raises:
            InputError: The package holds no evaluation. The message says why.
        """
        return evaluation.compiled(Package.from_process, self.contents, evaluation.with_sample)

    @property
    def privacy(self) -> Privacy | None:
        """A round's noise and what goes round it; None if it has none of the library's noise."""
        return self.contents.privacy

    @functools.cached_property
    def signature(self) -> RoundSignature:
        """The round's types, and how its leaves make up the state."""
        return self.contents.signature()

    @functools.cached_property
    def unchanged(self) -> list[int]:
        """The state's leaves that every round passes on: frozen weights, settings, first values."""
        at_server, first = self.signature.split_state(range(len(self.signature.at_clients)))
        return sorted([at_server[n] for n in unchanged.positions(self.staged)] + first)

    @functools.cached_property
    def _parts(self) -> Mapping[str, ConcreteComputation]:
        return {
            role: ConcreteComputation.from_building_block(graph)
            for role, graph in self.contents.graphs.items()
            if role in package_contents.OPTIONAL_PARTS
        }
