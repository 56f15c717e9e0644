"""Data sources, from which a program draws each round's clients."""

import abc
import copy
import json
import random
import struct
from collections.abc import Sequence
from typing import Any, Self

from tfbackend import errors
from tfbackend.formats import Format
from tfbackend.language import types
from tfbackend.program import arguments

FORMAT = Format("data source iterator", version=1)
_HEADER_SIZE = struct.Struct("<Q")
_SHARED = ("_clients", "_federated_type")
_RETRY = object()


class FederatedDataSourceIterator(abc.ABC):
    """Draws cohorts. It can be saved with a program's state, and go on from there."""

    @property
    @abc.abstractmethod
    def federated_type(self) -> types.FederatedType:
        """The type of what `select` returns."""

    @abc.abstractmethod
    def select(self, k: int | None = None) -> Any:
        """Returns the data of `k` clients, to be given to a computation."""

    @abc.abstractmethod
    def to_bytes(self) -> bytes:
        """All that `from_bytes` needs."""

    @classmethod
    @abc.abstractmethod
    def from_bytes(cls, buffer: bytes) -> Self:
        """The iterator that `to_bytes` saved."""


class FederatedDataSource(abc.ABC):
    """A population of clients."""

    @property
    @abc.abstractmethod
    def federated_type(self) -> types.FederatedType:
        """The type of what its iterators select."""

    @abc.abstractmethod
    def iterator(self) -> FederatedDataSourceIterator:
        """Returns a new iterator."""


class UniformIterator(FederatedDataSourceIterator):
    """Draws each cohort uniformly, with no client twice, from a seed and the number of the draw."""

    def __init__(
        self, clients: Sequence[Any], federated_type: types.FederatedType, seed: int | None
    ) -> None:
        self._clients, self._federated_type = clients, federated_type
        self._seed = random.getrandbits(128) if seed is None else arguments.count(seed, "seed", 0)
        self._draws = 0

    @property
    def federated_type(self) -> types.FederatedType:
        return self._federated_type

    def select(self, k: int | None = None) -> list[Any]:
        if k is None or arguments.count(k, "k", 0) > len(self._clients):
            raise ValueError(
                f"Cannot select {k} of {len(self._clients)} clients. Ask for a number from 0 to "
                f"{len(self._clients)}."
            )
        self._draws += 1
        return random.Random(f"{self._seed}/{self._draws}").sample(self._clients, int(k))

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """The clients are shared: they never change, and TensorFlow cannot copy a dataset."""
        twin = memo[id(self)] = copy.copy(self)
        own = {name: value for name, value in vars(self).items() if name not in _SHARED}
        vars(twin).update(copy.deepcopy(own, memo))
        if _RETRY in memo:
            twin._seed = random.Random(f"{self._seed}/retry {memo[_RETRY]}").getrandbits(128)
        return twin

    def _packed(self, body: bytes = b"", **fields: Any) -> bytes:
        """The size of a JSON header, the header with the position and `fields`, and `body`."""
        position = {"seed": self._seed, "draws": self._draws}
        header = json.dumps({"version": FORMAT.version, **position, **fields}).encode()
        return b"".join([_HEADER_SIZE.pack(len(header)), header, body])

    def _moved_to(self, header: dict[str, Any]) -> Self:
        moved = copy.copy(self)
        moved._seed, moved._draws = header["seed"], header["draws"]
        return moved

    @classmethod
    def _unpacked(cls, buffer: bytes, *needed: str) -> tuple[dict[str, Any], bytes]:
        try:
            end = _HEADER_SIZE.size + _HEADER_SIZE.unpack_from(buffer)[0]
            header = json.loads(buffer[_HEADER_SIZE.size : end])
            FORMAT.check_version("in these bytes", header["version"])
            return {name: header[name] for name in ("seed", "draws", *needed)}, buffer[end:]
        except errors.InputError:
            raise
        except (struct.error, ValueError, KeyError, TypeError) as error:
            raise errors.InputError(
                f"These bytes are not a {cls.__name__} that tfbackend saved ({error!r}). Load "
                "them with the class that saved them."
            ) from error


def for_retry(iterator: Any, attempt: int) -> Any:
    """A copy in which each `UniformIterator`, even inside a user's own, draws other cohorts.

    With the same cohort, a discarded round would come out the same, and be discarded forever.
    """
    memo: dict[Any, Any] = {_RETRY: attempt}
    return copy.deepcopy(iterator, memo)


def checked_clients(clients: Any, name: str, cls: type) -> tuple[Any, ...]:
    """Returns the argument called `name`, which must be a sequence of one or more `cls`."""
    if isinstance(clients, str | bytes) or not isinstance(clients, Sequence):
        raise TypeError(
            f"{name} must be a list with an entry for each client, not a {type(clients).__name__}."
        )
    if not clients:
        raise ValueError(f"{name} is empty. A data source needs at least one client.")
    for position, client in enumerate(clients):
        if not isinstance(client, cls):
            raise TypeError(
                f"{name}[{position}] must be a {cls.__name__}, not a {type(client).__name__}."
            )
    return tuple(clients)
