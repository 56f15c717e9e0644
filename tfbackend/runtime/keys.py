"""Random keys. A client's draws follow from the seed, the round, the stage and its id alone."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable

import numpy as np

_KEY_BYTES = 16


def new_secret() -> bytes:
    """From the operating system's entropy."""
    return os.urandom(2 * _KEY_BYTES)


def derived(secret: bytes, purpose: str) -> bytes:
    """A key for one purpose, which tells nothing of the secret or of its other keys."""
    return hashlib.blake2b(purpose.encode(), key=secret, digest_size=_KEY_BYTES).digest()


def round_key(seed: int | None, round_number: int) -> bytes:
    """Without a seed, a new key from the operating system's entropy."""
    if seed is None:
        return os.urandom(_KEY_BYTES)
    return hashlib.blake2b(f"{seed}/{round_number}".encode(), digest_size=_KEY_BYTES).digest()


def client_keys(key: bytes, stage: int, client_ids: Iterable[str]) -> np.ndarray:
    """A row of two integers for each client."""
    digests = (
        hashlib.blake2b(f"{stage}/{client}".encode(), key=key, digest_size=_KEY_BYTES).digest()
        for client in client_ids
    )
    return np.frombuffer(b"".join(digests), "<i8").reshape(-1, 2)


def server_key(key: bytes | None) -> np.ndarray:
    """For one graph at the server. No seed goes into a round's, or it would reveal the noise."""
    return client_keys(key or os.urandom(_KEY_BYTES), -1, [""])[0]
