"""Made-up clients, for data that has none."""

from __future__ import annotations

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfbackend import errors
from tfbackend.data import schemas
from tfbackend.data.options import DataOptions

_MAX_LABELS = 50_000


class Splitter:
    """Gives each row of one task a client, as a function of the seed and the row's position."""

    def __init__(self, options: DataOptions, task: int) -> None:
        self._options = options
        self._num_clients = options.num_clients or 1
        self._random = np.random.default_rng([options.split_seed, 0, task])
        self._undealt = np.empty(0, np.int32)

    def iid(self, count: int) -> pa.Array:
        """Deals rows from shuffled decks of all the clients, so that their sizes stay even."""
        decks = max(0, -((len(self._undealt) - count) // self._num_clients))
        if decks:
            fresh = np.tile(np.arange(self._num_clients, dtype=np.int32), (decks, 1))
            self._random.permuted(fresh, axis=1, out=fresh)
            self._undealt = np.concatenate([self._undealt, fresh.ravel()])
        dealt, self._undealt = np.split(self._undealt, [count])
        return self._ids(dealt)

    def dirichlet(self, labels: pa.Array) -> pa.Array:
        """Spreads each label's rows over the clients in shares drawn from a Dirichlet."""
        encoded = labels.dictionary_encode()
        if len(encoded.dictionary) > _MAX_LABELS:
            raise errors.InputError(
                f"--label_column {self._options.label_column!r} has over {_MAX_LABELS:,} "
                "different values. Choose a column of classes."
            )
        codes, draws = encoded.indices.to_numpy(), self._random.random(len(labels))
        rows_by_label = np.split(np.argsort(codes), np.cumsum(np.bincount(codes))[:-1])
        clients = np.empty(len(labels), np.int64)
        for label, rows in zip(encoded.dictionary.to_pylist(), rows_by_label, strict=True):
            clients[rows] = np.searchsorted(self._bounds(label), draws[rows], "right")
        return self._ids(clients)

    def _bounds(self, label: str) -> np.ndarray:
        """Where each client's share of a label ends. Every task draws the same shares."""
        label_key = int.from_bytes(hashlib.sha256(label.encode()).digest()[:8])
        random = np.random.default_rng([self._options.split_seed, 1, label_key])
        return np.cumsum(random.dirichlet(np.full(self._num_clients, self._options.alpha)))[:-1]

    def _ids(self, clients: np.ndarray) -> pa.Array:
        """Numbers padded with zeros, so that the order of ids is that of the numbers."""
        digits = len(str(self._num_clients - 1))
        return pc.utf8_lpad(pa.array(clients).cast(schemas.TEXT), digits, "0")
