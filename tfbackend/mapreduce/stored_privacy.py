"""A package's privacy in its manifest, and the check of one that was stored before version 3."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from tfbackend.compiler import dependence
from tfbackend.compiler.staged import StagedComputation
from tfbackend.language import leaves, structure, types
from tfbackend.learning.templates.composer import LearningAlgorithmState
from tfbackend.mapreduce.signature import RoundSignature
from tfbackend.privacy.claim import Noise, Privacy, Tree
from tfbackend.protos import package_pb2

_Stored = package_pb2.Manifest.Privacy

# What those versions listed as not private, though it shapes the model.
_SHAPES_THE_MODEL = re.compile(
    r".* \(a quantile without noise\)|the total weight|the number of clients"
)


def to_proto(privacy: Privacy) -> _Stored:
    return _Stored(**dataclasses.asdict(privacy))


def read(stored: _Stored, staged: StagedComputation, signature: RoundSignature) -> Privacy:
    """The privacy of the package that has these stages."""
    not_private = tuple(stored.not_private)
    if not stored.noises:
        noises = [Noise(each, stored.clients_per_round) for each in stored.noise_multipliers]
        leaks = tuple(_leaks_of_declared(not_private, staged, signature))
        return Privacy(tuple(noises), not_private, leaks, has_short_tails=True)
    noises = [
        Noise(
            noise.multiplier,
            noise.clients_per_round,
            Tree(noise.tree.warmup, noise.tree.period) if noise.HasField("tree") else None,
        )
        for noise in stored.noises
    ]
    leaks, tree_state = tuple(stored.leaks), tuple(stored.tree_state)
    return Privacy(tuple(noises), not_private, leaks, tree_state, stored.has_short_tails)


def _leaks_of_declared(
    not_private: tuple[str, ...], staged: StagedComputation, signature: RoundSignature
) -> Iterator[str]:
    """Those versions declared the aggregator's mechanism, whatever the rest of the round did.

    Their graphs have no marks. But in a single stage of `compose_learning_process`, an aggregate
    can go round the aggregator only into the state of the parts that run before it.
    """
    old = "in this package of an earlier release"
    state = signature.server_state
    for name in filter(_SHAPES_THE_MODEL.match, not_private):
        yield f"{old}, the model depends on {name}"
    parts = structure.name_list(state) if isinstance(state, types.StructType) else []
    if tuple(parts) != LearningAlgorithmState._fields:
        yield f"{old}, privacy was only declared"
    elif len(staged.stages) > 1:
        yield f"{old}, the clients' work depends on an aggregate"
    else:
        kept, _ = staged.stages[0].prepare.type_signature.result.children()
        first_reported = len(leaves.leaf_types(kept))
        results = dependence.output_sources(staged.update)
        for path, sources in zip(leaves.leaf_paths(state), results, strict=False):
            is_before_noise = not sources.draws or path.startswith(("client_work", "distributor"))
            if is_before_noise and max(sources.inputs, default=-1) >= first_reported:
                yield f"{old}, the state ({path}) gets no noise"
