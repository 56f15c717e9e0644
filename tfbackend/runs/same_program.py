"""Decides whether a launch's program is the one that a run was started with.

Fingerprints settle it, unless the two were compiled by releases that make different graphs of one
program. Then both are tried on a few of the run's clients: up to the noise, if that differs too.
"""

from __future__ import annotations

import dataclasses
import logging
from typing import Any

import numpy as np

from tfbackend import errors
from tfbackend.compiler import fuse, plan
from tfbackend.data.shards import ShardReader
from tfbackend.language import leaves
from tfbackend.language.placements import SERVER
from tfbackend.mapreduce import fingerprint
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import npz, trial
from tfbackend.rounds.client_state.snapshot import Snapshot
from tfbackend.rounds.values import Leaves
from tfbackend.runs.directory import RunFolder
from tfbackend.runtime import comparison, keys
from tfbackend.runtime.server_function import ServerFunction
from tfbackend.runtime.staged_runner import StagedRunner

_LOGGER = logging.getLogger(__name__)

_TRIAL_CLIENTS = 8
_KEY = keys.round_key(0, 0)


def could_be_same(stored: Package, given: Package) -> bool:
    """Whether all that can be compared without data agrees."""
    if fingerprint.revision_of(stored.fingerprint) == fingerprint.revision_of(given.fingerprint):
        return stored.fingerprint == given.fingerprint
    return _outline(stored) == _outline(given)


def rounds_agree(stored: Package, given: Package, folder: RunFolder, clients: ShardReader) -> bool:
    """Whether both give the same round, with the same draws, from the run's newest sound state."""
    if _noises(stored) != _noises(given):
        return False
    state, snapshot = _newest_state(folder)
    population = len(clients.store)
    spread = np.linspace(0, population, min(population, _TRIAL_CLIENTS), endpoint=False)
    positions = [int(position) for position in spread]

    def outcome(package: Package) -> tuple[Leaves, list[int]]:
        if stored.privacy is None or not stored.privacy.has_short_tails:
            return _trial_round(package, state, snapshot, clients, positions)
        sums, failed = _trial_round(_before_noise(package), state, snapshot, clients, positions)
        return sorted(sums, key=lambda leaf: (leaf.shape, str(leaf.dtype), leaf.sum())), failed

    (expected, failed), (found, failed_now) = outcome(stored), outcome(given)
    if [np.shape(leaf) for leaf in expected] != [np.shape(leaf) for leaf in found]:
        return False
    skipped = [False] * len(expected)
    return failed == failed_now and not comparison.first_difference(expected, found, skipped)


def report_other_weights(stored: Package, given: Package, folder: RunFolder) -> None:
    """Says that a resume ignores the program's initial weights, if they are not the run's.

    It cannot refuse, since nothing tells other pretrained weights from another random draw.
    """
    if stored.state_type is None or stored.initialize == given.initialize:
        return
    old, new = (
        ServerFunction(each.contents.graphs["initialize"], each.grappler_config)([], _KEY)
        for each in (stored, given)
    )
    pairs = zip(leaves.leaf_paths(stored.state_type), old, new, strict=True)
    differing = [path if npz.dumps([a]) != npz.dumps([b]) else None for path, a, b in pairs]
    if names := [differing[n] for n in given.unchanged if differing[n] is not None]:
        _LOGGER.warning(
            "The program has other values than the run for %d of the tensors that no round "
            "changes, such as frozen weights (first: %s). The run keeps its own. To train with "
            "the new ones, choose another --out than %s.",
            len(names),
            names[0] or "the state",
            folder.path,
        )
    elif any(path is not None for path in differing):
        _LOGGER.info("The run goes on with its own weights, and not the program's initial ones.")


def _outline(package: Package) -> tuple[object, ...]:
    graphs, config = package.contents.graphs, package.grappler_config
    settings = list(fingerprint.settings_in_state(graphs, config))
    return str(package.contents.round_type), config, settings


def _noises(package: Package) -> list[tuple[float, float]]:
    noises = package.privacy.noises if package.privacy else ()
    return sorted((round(noise.multiplier, 9), noise.clients_per_round) for noise in noises)


def _before_noise(package: Package) -> Package:
    """The package with an `update` that returns the last stage's aggregates, in any order."""
    parameter: Any = package.staged.update.type_signature.parameter
    kept, reported = (
        [plan.Var(leaf, SERVER) for leaf in leaves.leaf_types(group)] for group in parameter
    )
    graphs = {**package.contents.graphs, "update": fuse.fuse_groups([kept, reported], [reported])}
    return Package(dataclasses.replace(package.contents, graphs=graphs))


def _newest_state(folder: RunFolder) -> tuple[Leaves, Snapshot]:
    for commit in reversed(folder.read_commits()):
        if commit.checkpoint is not None:
            try:
                return folder.read_state(commit), folder.snapshot(commit)
            except errors.DamageError:
                continue
    raise errors.DamageError(
        f"No checkpoint in {folder.path} is sound. Restore it from a copy, or choose another --out."
    )


def _trial_round(
    package: Package, state: Leaves, snapshot: Snapshot, clients: ShardReader, positions: list[int]
) -> tuple[Leaves, list[int]]:
    """The round's result, and the positions of the clients that failed and were left out."""
    runner = StagedRunner(package.staged, xla=False)
    remaining = list(positions)
    failed: list[int] = []
    while True:
        shard = clients.read(np.array(remaining, np.int64))
        try:
            return trial.run_round(package, runner, state, snapshot, shard, _KEY, _KEY), failed
        except errors.ClientError as error:
            failed.append(remaining.pop(list(shard.ids).index(error.client_id)))
