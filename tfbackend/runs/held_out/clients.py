"""Lists a run's held-out clients, and warns if its starting model has trained on them."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import errors
from tfbackend.data import manifest
from tfbackend.data.store import ClientStore
from tfbackend.rounds import holdout
from tfbackend.rounds.cohorts import Sampling
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.settings import DataPeriod, Settings

_LOGGER = logging.getLogger(__name__)


def ids(folder: RunFolder, data: DataPeriod, share: float) -> list[str]:
    """The ids that a share holds out of one of a run's sets of data, in order."""
    store = store_of(folder, data)
    if store is None:
        raise errors.InputError(
            f"The store {data.store} no longer holds the data of {folder.path}, so its clients "
            "cannot be listed. `Run.holds_out` tells for any id."
        )
    return store.client_ids(holdout.held_out_positions(store, share))


def warn_if_seen(store: ClientStore, share: float, initial_state: str) -> None:
    """Warns if the run `initial_state`, or one that it started from, could train on these."""
    held_out = store.id_array(holdout.held_out_positions(store, share))
    for folder, settings in _lineage(initial_state):
        theirs = settings.holdout or 0
        exposed = held_out.filter(~holdout.is_held_out(held_out.to_pylist(), theirs))
        if len(exposed) and any(_may_have(folder, data, exposed) for data in settings.periods):
            _LOGGER.warning(
                "This run starts from a model that may have trained on its held-out clients, so "
                "their figures may be too good: %s had %s. For a fair test, train that run with "
                "--holdout %g too.",
                folder.path,
                f"--holdout {theirs:g}" if theirs else "no --holdout",
                share,
            )
            return


def trained_on(run: str, number: int, client_ids: pa.Array) -> np.ndarray | None:
    """For each id, whether a round's model could have trained on it; None if a store is gone."""
    found = np.zeros(len(client_ids), bool)
    for folder, settings in _lineage(run):
        for data in (each for each in settings.data_history if each.first_round <= number):
            if (store := store_of(folder, data)) is None:
                if holdout.is_held_out(client_ids.to_pylist(), settings.holdout or 0).all():
                    continue
                return None
            trained = store.id_array(Sampling(holdout=settings.holdout).candidates(store))
            found |= pc.is_in(client_ids, trained).to_numpy(zero_copy_only=False)
        number = sys.maxsize if settings.initial_round is None else settings.initial_round
    return found


def _lineage(path: str | None) -> Iterator[tuple[RunFolder, Settings]]:
    """A run, the one that it started from, and so on, for as long as they are still there."""
    seen = set()
    with contextlib.suppress(errors.InputError):
        while path is not None and path not in seen:
            seen.add(path)
            settings = Settings.read(RunFolder(path))
            yield RunFolder(path), settings
            path = settings.initial_state


def _may_have(folder: RunFolder, data: DataPeriod, client_ids: pa.Array) -> bool:
    store = store_of(folder, data)
    return store is None or pc.is_in(client_ids, store.id_array()).true_count > 0


def store_of(folder: RunFolder, data: DataPeriod) -> ClientStore | None:
    """The store with that data, if it is still there. The run's own copy moves with the run."""
    for path in (folder.file(data.folder), data.store):
        if manifest.is_store(path) and manifest.Manifest.read(path).fingerprint == data.fingerprint:
            return ClientStore.open(path)
    return None
