"""A number from 0 to 1 for each client, which follows from its id alone."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from tfbackend.data.store import ClientStore

_IDS_AT_ONCE = 65_536


def of_ids(purpose: str, client_ids: Iterable[str]) -> np.ndarray:
    """These numbers are part of a run's format, so they must never change.

    `purpose` keeps one use apart from another, and from a user's own split by the same hash.
    """
    digests = [hashlib.sha256(f"{purpose} {each}".encode()).digest()[:4] for each in client_ids]
    return np.frombuffer(b"".join(digests), ">u4") / 2**32


def of_store(purpose: str, store: ClientStore) -> np.ndarray:
    """The number of each of a store's clients, in order."""
    everyone, starts = range(len(store)), range(0, len(store), _IDS_AT_ONCE)
    parts = (store.client_ids(everyone[start : start + _IDS_AT_ONCE]) for start in starts)
    return np.concatenate([of_ids(purpose, client_ids) for client_ids in parts])
