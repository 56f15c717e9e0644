"""A program's identity: what must stay the same for a run to resume.

It covers the round's type, its graphs before Grappler, the Grappler config and the initial state.
The graphs are canonical, so Keras's numbered layer names are not in them. Of the state it leaves
out the weights, which an unseeded program draws afresh each time. The rest counts, because a
learning rate, for one, lives only there.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from google.protobuf import text_format

from tfbackend.compiler.staged import StagedComputation
from tfbackend.language import blocks, leaves
from tfbackend.runtime import keys
from tfbackend.runtime.server_function import ServerFunction

# Raise this with any change that gives some program other graphs or another initial state. Runs
# that were started before it then resume after a trial: see `runs/same_program.py`.
_REVISION = 6


def fingerprint(
    unoptimised: StagedComputation, graphs: Mapping[str, blocks.CompiledComputation], config: Any
) -> str:
    """The fingerprint of a round, given the package's graphs by role."""
    digest = hashlib.sha256()
    for part in _parts(unoptimised, graphs, config):
        digest.update(hashlib.sha256(part).digest())
    return f"{digest.hexdigest()}.{_REVISION}"


def revision_of(fingerprint: str) -> str:
    """Names the compiler. Fingerprints can be compared only if theirs is the same."""
    return fingerprint.partition(".")[2]


def _parts(
    unoptimised: StagedComputation, graphs: Mapping[str, blocks.CompiledComputation], config: Any
) -> Iterator[bytes]:
    yield str(unoptimised.type_signature).encode()
    yield text_format.MessageToString(config).encode()
    for graph in unoptimised.pieces().values():
        yield graph.proto.SerializeToString(deterministic=True)
    yield from settings_in_state(graphs, config)


def settings_in_state(
    graphs: Mapping[str, blocks.CompiledComputation], config: Any
) -> Iterator[bytes]:
    """The initial state less its weights, as bytes."""
    if "initialize" in graphs:
        for leaf in _state_without_weights(graphs, config):
            yield repr(leaf.shape).encode()
            yield repr(leaf.tolist()).encode() if leaf.dtype == object else leaf.tobytes()


def _state_without_weights(
    graphs: Mapping[str, blocks.CompiledComputation], config: Any
) -> list[np.ndarray]:
    """Weights are whatever `get_model_weights` returns, and any other array of floats."""

    def run(role: str, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return ServerFunction(graphs[role], config)(inputs, keys.round_key(0, 0))

    state = run("initialize", [])
    if "get_model_weights" in graphs and "set_model_weights" in graphs:
        blanks = [_blank(weight) for weight in run("get_model_weights", state)]
        parameter: Any = graphs["set_model_weights"].type_signature.parameter
        if len(leaves.leaf_types(parameter)) == len(state) + len(blanks):
            state = run("set_model_weights", state + blanks)
    # NumPy files bfloat16 under "V".
    return [leaf for leaf in state if not (leaf.ndim and leaf.dtype.kind in "fcV")]


def _blank(weight: np.ndarray) -> np.ndarray:
    return weight if weight.dtype == object else np.zeros_like(weight)
