"""Which clients a share holds out of training. It depends on nothing but each client's id."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Iterable

import numpy as np

from tfbackend import errors
from tfbackend.data.store import ClientStore

_IDS_AT_ONCE = 65_536

_hashed: weakref.WeakKeyDictionary[ClientStore, np.ndarray] = weakref.WeakKeyDictionary()


def is_held_out(client_ids: Iterable[str], share: float) -> np.ndarray:
    """For each id, whether that share holds it out. A larger share holds out a superset."""
    return _hashes(client_ids) < share


def held_out_positions(store: ClientStore, share: float) -> np.ndarray:
    """The indices of a store's held-out clients, in increasing order."""
    return np.flatnonzero(_hashes_of(store) < share)


def training_positions(store: ClientStore, share: float) -> np.ndarray:
    """The indices of its other clients, in increasing order."""
    return np.flatnonzero(_hashes_of(store) >= share)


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
    lowest, highest = _hashes_of(store).min(), _hashes_of(store).max()
    outcome = "all" if count else "none"
    raise errors.InputError(
        f"--holdout {share:g} holds out {outcome} of the {population:,} clients, since a hash of "
        "each id decides. For these clients, give a share from "
        f"{np.floor(lowest * 1000 + 1) / 1000:g} to {np.floor(highest * 1000) / 1000:g}, "
        "or give held-out clients as --eval_data instead."
    )


def _hashes_of(store: ClientStore) -> np.ndarray:
    if store not in _hashed:
        everyone, starts = range(len(store)), range(0, len(store), _IDS_AT_ONCE)
        parts = [_hashes(store.client_ids(everyone[n : n + _IDS_AT_ONCE])) for n in starts]
        _hashed[store] = np.concatenate(parts)
    return _hashed[store]


def _hashes(client_ids: Iterable[str]) -> np.ndarray:
    """A number from 0 to 1 for each id. It is part of a run's format, so it must never change."""
    # The prefix keeps this apart from any split that the user has made with the same hash.
    digests = [hashlib.sha256(f"holdout {each}".encode()).digest()[:4] for each in client_ids]
    return np.frombuffer(b"".join(digests), ">u4") / 2**32
