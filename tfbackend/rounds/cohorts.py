"""Which clients take part in a round."""

from __future__ import annotations

import dataclasses
import math
import random

import numpy as np

from tfbackend import errors, plurals
from tfbackend.data.store import ClientStore
from tfbackend.rounds import holdout

Indices = range | np.ndarray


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
    """

    clients_per_round: int | None = None
    seed: int | None = None
    is_poisson: bool = False
    holdout: float | None = None
    of_held_out: bool = False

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
            raise errors.InputError(
                f"--clients_per_round is {self.clients_per_round:,}, but the data has "
                f"{plurals.count(population, 'client')}{beside}. Ask for fewer, or leave it out "
                "for all of them."
            )

    def probability(self, population: int) -> float:
        """A client's chance of being in a round."""
        return (self.clients_per_round or population) / population

    def expected_rows(self, store: ClientStore) -> float:
        """How many rows a cohort has on average."""
        candidates = self.candidates(store)
        return int(store.row_counts(candidates).sum()) * self.probability(len(candidates))

    def draw(self, store: ClientStore, round_number: int) -> Indices:
        """The store's indices of a round's clients, in increasing order."""
        candidates = self.candidates(store)
        cohort = self.cohort(len(candidates), round_number)
        if isinstance(candidates, range):
            return cohort
        return candidates if isinstance(cohort, range) else candidates[cohort]

    def cohort(self, population: int, round_number: int) -> Indices:
        """The places of a round's clients among so many candidates, in increasing order."""
        self.check(population)
        if self.clients_per_round is None or self.clients_per_round == population:
            return range(population)
        source = (
            random.SystemRandom()
            if self.seed is None
            else random.Random(f"cohort {self.seed} {round_number}")
        )
        if self.is_poisson:
            return np.array(_poisson(source, population, self.probability(population)), np.int64)
        return np.sort(source.sample(range(population), self.clients_per_round))


def _poisson(source: random.Random, population: int, probability: float) -> list[int]:
    """Tosses a coin for each client, in time that follows the cohort: the gaps are geometric."""
    chosen: list[int] = []
    index = -1
    while True:
        index += 1 + int(math.log1p(-source.random()) / math.log1p(-probability))
        if index >= population:
            return chosen
        chosen.append(index)
