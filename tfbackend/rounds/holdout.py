"""Which clients a share holds out of training. It depends on nothing but each client's id."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tfbackend import errors
from tfbackend.data.store import ClientStore
from tfbackend.rounds import id_hashes

_PURPOSE = "holdout"


class _Split(NamedTuple):
    held_out: np.ndarray
    training: np.ndarray


# By store and then share, so that a round's cost does not follow the population.
_splits: weakref.WeakKeyDictionary[ClientStore, dict[float, _Split]] = weakref.WeakKeyDictionary()


def is_held_out(client_ids: Iterable[str], share: float) -> np.ndarray:
    """For each id, whether that share holds it out. A larger share holds out a superset."""
    return id_hashes.of_ids(_PURPOSE, client_ids) < share


def held_out_positions(store: ClientStore, share: float) -> np.ndarray:
    """The indices of a store's held-out clients, in increasing order."""
    return _split(store, share).held_out


def training_positions(store: ClientStore, share: float) -> np.ndarray:
    """The indices of its other clients, in increasing order."""
    return _split(store, share).training


def check(store: ClientStore, share: float) -> None:
    """Raises `InputError` unless some of the store's clients are held out, and some are not."""
    count, population = len(held_out_positions(store, share)), len(store)
    if 0 < count < population:
        return
    if population == 1:
        raise errors.InputError(
            "--holdout keeps whole clients out of training, and the data has only one. "
            "Check --client_column, or give held-out rows as --eval_data instead."
        )
    hashes = id_hashes.of_store(_PURPOSE, store)
    lowest, highest = np.floor(1000 * np.array([hashes.min(), hashes.max()]))
    outcome = "all" if count else "none"
    raise errors.InputError(
        f"--holdout {share:g} holds out {outcome} of the {population:,} clients, since a hash of "
        f"each id decides. For these clients, give a share from {(lowest + 1) / 1000:g} to "
        f"{highest / 1000:g}, or give held-out clients as --eval_data instead."
    )


def _split(store: ClientStore, share: float) -> _Split:
    known = _splits.setdefault(store, {})
    if share not in known:
        is_held = id_hashes.of_store(_PURPOSE, store) < share
        known[share] = _Split(np.flatnonzero(is_held), np.flatnonzero(~is_held))
    return known[share]
