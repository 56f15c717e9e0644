"""What a differentially private process tells the accountant, and what it leaves unprotected."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Privacy:
    """The mechanism that one round of a private process runs.

    Attributes:
      noise_multipliers: One for each Gaussian mechanism that sees the round's cohort: the
        deviation of its noise over the most that one client can move its sum.
      clients_per_round: The cohort size that the mechanism was set up for.
      not_private: Whatever else depends on the clients and is released without noise.
    """

    noise_multipliers: tuple[float, ...]
    clients_per_round: float
    not_private: tuple[str, ...] = ()

    @property
    def noise_multiplier(self) -> float:
        """The multiplier of the one Gaussian mechanism that spends as much as all of these."""
        if min(self.noise_multipliers) == 0:
            return 0.0
        return 1 / math.hypot(*(1 / multiplier for multiplier in self.noise_multipliers))

    def releasing(self, *names: str) -> Privacy:
        """Returns a copy that also lists `names` as released without noise."""
        return dataclasses.replace(self, not_private=tuple(dict.fromkeys(self.not_private + names)))

    def to_json(self) -> dict[str, Any]:
        """Returns the fields as a dict that `json.dumps` takes."""
        return {
            "noise_multipliers": list(self.noise_multipliers),
            "clients_per_round": self.clients_per_round,
            "not_private": list(self.not_private),
        }


def of(process: object) -> Privacy | None:
    """Returns the mechanism of a process, or None if it has none that we know of."""
    return getattr(process, "privacy", None)


def combined(main: object, others: Mapping[str, object | None]) -> Privacy | None:
    """Returns the privacy of running `others` on the same cohort as the process `main`.

    Args:
      main: The process that aggregates the clients' values. If it is not private, nothing is.
      others: The processes beside it, each under the name of what it releases. A private one
        adds its share; any other (or None) is listed as released without noise.
    """
    total = of(main)
    if total is None:
        return None
    for name, process in others.items():
        share = of(process)
        if share is None:
            total = total.releasing(name)
        else:
            multipliers = total.noise_multipliers + share.noise_multipliers
            total = dataclasses.replace(total, noise_multipliers=multipliers)
            total = total.releasing(*share.not_private)
    return total
