"""A round's secure sums, laid out for a system that does the summing itself."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfbackend.compiler import aggregations, fuse, local_steps, plan
from tfbackend.language import blocks, intrinsics, placements, types

# The name of the piece that gives each kind of sum its parameter.
PARAMETERS = {
    "secure_sum_bitwidth": intrinsics.FEDERATED_SECURE_SUM_BITWIDTH.uri,
    "secure_sum_max_input": intrinsics.FEDERATED_SECURE_SUM.uri,
    "secure_modular_sum_modulus": intrinsics.FEDERATED_SECURE_MODULAR_SUM.uri,
}


def is_secure(step: plan.Aggregate) -> bool:
    return step.intrinsic.uri in PARAMETERS.values()


def parameter_graph(steps: Iterable[plan.Aggregate]) -> blocks.CompiledComputation:
    """The graph that gives a bound for each tensor of these sums. The bounds must be constant."""
    bounds = [var for step in steps for var in step.settings]
    return fuse.fuse([], bounds, types.FunctionType(None, local_steps.flat_type(bounds)))


class SecureSum:
    """One secure sum. Clients upload 64-bit values, so that a total that is too large shows.

    Attributes:
        upload: A client's values, once they are checked against their bounds.
        totals: Stands for the sums of the uploads.
        results: `totals` in the declared dtype, once they are checked to fit it.
    """

    def __init__(self, fold: aggregations.Fold) -> None:
        self.step = fold.step
        # The fold's accumulator is a count, then a wide total for each value, then notes.
        where = slice(1, 1 + len(fold.upload))
        empty = list(fold.zero())
        self.upload: Sequence[plan.Var] = fold.accumulate(empty, fold.upload)[where]
        self.totals = [plan.Var(var.type, placements.SERVER) for var in self.upload]
        empty[where] = self.totals
        self.results = fold.report(empty)
