"""Lists a run's held-out clients, and warns if its starting model has trained on them."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import errors
from tfbackend.data import manifest
from tfbackend.data.store import ClientStore
from tfbackend.rounds import holdout
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.settings import DataPeriod, Settings

_LOGGER = logging.getLogger(__name__)


def ids(folder: RunFolder, data: DataPeriod, share: float) -> list[str]:
    """The ids that a share holds out of one of a run's sets of data, in order."""
    store = _store(folder, data)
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
    store = _store(folder, data)
    return store is None or pc.is_in(client_ids, store.id_array()).true_count > 0


def _store(folder: RunFolder, data: DataPeriod) -> ClientStore | None:
    """The store with that data, if it is still there. The run's own copy moves with the run."""
    for path in (folder.file(data.folder), data.store):
        if manifest.is_store(path) and manifest.Manifest.read(path).fingerprint == data.fingerprint:
            return ClientStore.open(path)
    return None
