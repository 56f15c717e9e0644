"""Which clients take part in a round."""

from __future__ import annotations

import dataclasses
import math
import random
import weakref
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from tfbackend import errors, plurals
from tfbackend.data.store import ClientStore
from tfbackend.privacy.claim import Privacy
from tfbackend.privacy.cycle import Cycle
from tfbackend.rounds import holdout, id_hashes

Indices = range | np.ndarray

# By store and then sampling: the candidates' places on the circle, in order, and their indices.
_circles: weakref.WeakKeyDictionary[ClientStore, dict[Sampling, tuple[np.ndarray, np.ndarray]]] = (
    weakref.WeakKeyDictionary()
)


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How cohorts are drawn.

    Attributes:
        clients_per_round: The cohort's size, or None for every client.
        seed: With a round's number it fixes the cohort. None draws from the system's entropy.
        is_poisson: Whether each client joins independently of the others, as privacy accounting
            assumes. `clients_per_round` is then the expected size.
        holdout: The share of a store's clients that is held out, and in no cohort.
        of_held_out: Whether cohorts are drawn from those clients instead, to evaluate them.
        is_cyclic: Whether clients take turns instead, as a tree needs (see `privacy/cycle.py`).
            `clients_per_round` is then the expected size.
        populations: For those turns, the first round and the population of each set of data that
            the run has had. By default there is only the store.
        is_sized_by_program: Whether the size is a private aggregator's, which no flag can change.
    """

    clients_per_round: int | None = None
    seed: int | None = None
    is_poisson: bool = False
    holdout: float | None = None
    of_held_out: bool = False
    is_cyclic: bool = False
    populations: tuple[tuple[int, int], ...] = ()
    is_sized_by_program: bool = False

    @classmethod
    def for_program(
        cls, privacy: Privacy | None, size: int | None, seed: int | None, share: float | None = None
    ) -> Sampling:
        """The cohorts that a program's privacy needs. `size` and `share` are the user's flags."""
        if privacy is None:
            return cls(size, seed, holdout=share)
        sizes = privacy.cohort_sizes
        if not sizes:
            return cls(size, seed, is_poisson=True, holdout=share)
        listed = " and ".join(f"{each:,}" for each in sizes)
        if size is None and len(sizes) > 1:
            raise errors.InputError(
                f"The program's private aggregators are set up for {listed} clients a round. "
                "Give one of these as --clients_per_round."
            )
        if size is not None and size not in sizes:
            raise errors.InputError(
                f"--clients_per_round is {size:,}, but the private aggregator divides its sum by "
                f"{listed} clients, so each update would be scaled wrongly. Leave the flag out, "
                f"or build the aggregator with clients_per_round={size}."
            )
        has_tree = privacy.has_tree
        return cls(
            size or sizes[0],
            seed,
            not has_tree,
            share,
            is_cyclic=has_tree,
            is_sized_by_program=True,
        )

    def candidates(self, store: ClientStore) -> Indices:
        """The indices of the store's clients that may be in a cohort, in increasing order."""
        if self.holdout is None:
            return range(len(store))
        if self.of_held_out:
            return holdout.held_out_positions(store, self.holdout)
        return holdout.training_positions(store, self.holdout)

    def check_store(self, store: ClientStore) -> None:
        """Raises `InputError` if the store has too few clients to hold out, or for a cohort."""
        if self.holdout is not None:
            holdout.check(store, self.holdout)
        self.check(len(self.candidates(store)))

    def check(self, population: int) -> None:
        """Raises `InputError` if there are too few clients."""
        if self.clients_per_round is not None and self.clients_per_round > population:
            beside = " beside those that are held out" * (self.holdout is not None)
            found = f"but the data has {plurals.count(population, 'client')}{beside}"
            if self.is_sized_by_program:
                raise errors.InputError(
                    f"The private aggregator is set up for {self.clients_per_round:,} clients a "
                    f"round, {found}. Build it with a clients_per_round of at most {population:,}."
                )
            raise errors.InputError(
                f"--clients_per_round is {self.clients_per_round:,}, {found}. Ask for fewer, or "
                "leave it out for all of them."
            )

    def probability(self, population: int) -> float:
        """A client's chance of being in a round."""
        return (self.clients_per_round or population) / population

    def expected_rows(self, store: ClientStore) -> float:
        """How many rows a cohort has on average."""
        candidates = self.candidates(store)
        return int(store.row_counts(candidates).sum()) * self.probability(len(candidates))

    def draw(self, store: ClientStore, round_number: int, secret: bytes | None = None) -> Indices:
        """The store's indices of a round's clients, in increasing order.

        Without a seed they follow from `secret` or, with none, from the system's entropy.
        """
        if self.is_cyclic:
            return self._in_turn(store, round_number)
        candidates = self.candidates(store)
        cohort = self.cohort(len(candidates), round_number, secret)
        if isinstance(candidates, range):
            return cohort
        return candidates if isinstance(cohort, range) else candidates[cohort]

    def cohort(self, population: int, round_number: int, secret: bytes | None = None) -> Indices:
        """The places of a round's clients among so many candidates, in increasing order."""
        self.check(population)
        if self.clients_per_round is None or self.clients_per_round == population:
            return range(population)
        source = random.Random(
            secret if self.seed is None else f"cohort {self.seed} {round_number}"
        )
        if self.is_poisson:
            return np.array(_poisson(source, population, self.probability(population)), np.int64)
        return np.sort(source.sample(range(population), self.clients_per_round))

    def _in_turn(self, store: ClientStore, round_number: int) -> np.ndarray:
        circles = _circles.setdefault(store, {})
        if self not in circles:
            indices = np.asarray(self.candidates(store))
            places = id_hashes.of_store(f"cycle {self.seed}", store)[indices]
            order = np.argsort(places)
            circles[self] = places[order], indices[order]
        places, indices = circles[self]
        arcs = cycle_of(self.clients_per_round, self.populations or [(1, len(places))])

        def passed(rounds: int) -> int:
            turns, rest = divmod(arcs.position(rounds), 1)
            return turns * len(places) + int(np.searchsorted(places, float(rest)))

        return np.sort(
            indices[np.arange(passed(round_number - 1), passed(round_number)) % len(places)]
        )


def cycle_of(size: int | None, populations: Sequence[tuple[int, int]]) -> Cycle:
    """The arcs of cohorts of that size, for `Sampling.populations`."""
    return Cycle(tuple((first, Fraction(size or count, count)) for first, count in populations))


def _poisson(source: random.Random, population: int, probability: float) -> list[int]:
    """Tosses a coin for each client, in time that follows the cohort: the gaps are geometric."""
    chosen: list[int] = []
    index = -1
    while True:
        index += 1 + int(math.log1p(-source.random()) / math.log1p(-probability))
        if index >= population:
            return chosen
        chosen.append(index)
