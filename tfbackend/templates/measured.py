"""A process whose rounds give a result and measurements besides the state."""

from __future__ import annotations

from typing import Any

import attrs

from tfbackend.language import type_checks, types
from tfbackend.templates import iterative


@attrs.frozen(eq=False, slots=False)
class MeasuredProcessOutput:
    """What a round of a `MeasuredProcess` returns."""

    state: Any
    result: Any
    measurements: Any


class MeasuredProcess(iterative.IterativeProcess):
    """An `IterativeProcess` whose `next` returns a `MeasuredProcessOutput`."""

    def _check_next_result(self, result: types.Type) -> None:
        if not (
            isinstance(result, types.StructType)
            and result.python_container is MeasuredProcessOutput
        ):
            raise type_checks.MismatchError(
                f"next_fn must return a MeasuredProcessOutput, not {types.brief(result)}."
            )
        if not iterative.can_feed(self.state_type, result.state):
            type_checks.check_assignable(
                self.state_type, result.state, "The state that next_fn returns"
            )
