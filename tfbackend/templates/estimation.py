"""A process that keeps an estimate of something, such as a clipping norm."""

from __future__ import annotations

from tfbackend.language import computation, type_checks, types, user_code
from tfbackend.templates import iterative
from tfbackend.tracing import federated


class EstimationProcess(iterative.IterativeProcess):
    """An `IterativeProcess` with a third computation, `report(state)`, for the estimate."""

    @user_code.entry_point
    def __init__(
        self,
        initialize_fn: computation.Computation,
        next_fn: computation.Computation,
        report_fn: computation.Computation,
        next_is_multi_arg: bool | None = None,
    ) -> None:
        super().__init__(initialize_fn, next_fn, next_is_multi_arg)
        _check_takes(report_fn, "report_fn", self.state_type, "the state")
        self._report_fn, self._next_is_multi_arg = report_fn, next_is_multi_arg

    @property
    def report(self) -> computation.Computation:
        """The computation from a state to its estimate."""
        return self._report_fn

    @user_code.entry_point
    def map(self, map_fn: computation.Computation) -> EstimationProcess:
        """The same process, with `map_fn` applied to each estimate."""
        _check_takes(map_fn, "map_fn", self.report.type_signature.result, "the estimate")
        report = federated.federated_computation(
            lambda state: map_fn(self.report(state)), self.state_type
        )
        return EstimationProcess(self.initialize, self.next, report, self._next_is_multi_arg)


def _check_takes(fn: computation.Computation, name: str, given: types.Type, what: str) -> None:
    parameter = computation.function_type(fn, name).parameter
    if parameter is None:
        raise type_checks.MismatchError(f"{name} must take {what}, but it takes nothing.")
    if not iterative.can_feed(parameter, given):
        type_checks.check_assignable(parameter, given, f"As the argument of {name}, {what}")
