"""A training loop in Python, with evaluation, saved states and released metrics."""

import asyncio
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from tfbackend.executors import event_loops
from tfbackend.language import containers
from tfbackend.program.release import ReleaseManager
from tfbackend.program.state import ProgramStateManager
from tfbackend.templates.iterative import IterativeProcess, is_same_at_clients

ROUND_NUMBER_KEY = "round_number"
ROUND_TIME_KEY = "round_time_in_seconds"
TRAINING_TIME_KEY = "training_time_in_seconds"
EVALUATION_METRICS_PREFIX = "evaluation/"
EVALUATION_TIME_KEY = "evaluation_time_in_seconds"


def run_training_process(
    training_process: IterativeProcess,
    training_selection_fn: Callable[[int], Any],
    total_rounds: int,
    evaluation_fn: Callable[[Any, Any], Any] | None = None,
    evaluation_selection_fn: Callable[[int], Any] | None = None,
    rounds_per_evaluation: int = 1,
    program_state_manager: ProgramStateManager[Any] | None = None,
    rounds_per_saving_program_state: int = 1,
    metrics_managers: Iterable[ReleaseManager[Any, Any]] | None = None,
) -> Any:
    """Runs rounds 1 to `total_rounds` in this process, and returns the last state.

    It can be called inside a running event loop, as in a notebook.

    Args:
      training_process: Its `next` takes the state and data, and returns the state and metrics.
      training_selection_fn: Gives a round's data from its number.
      total_rounds: The number of the last round, also when resuming.
      evaluation_fn: Gives metrics from a state and data. The first state counts as round 0.
      evaluation_selection_fn: Gives the data for `evaluation_fn` from a round's number.
      rounds_per_evaluation: Rounds that are multiples of this are evaluated.
      program_state_manager: Saves states under their round's number. If it already has one, the
        loop goes on from the latest.
      rounds_per_saving_program_state: Rounds that are multiples of this are saved.
      metrics_managers: Each gets every round's metrics, with the round's number as the key.
    """
    if min(rounds_per_evaluation, rounds_per_saving_program_state) < 1:
        raise ValueError(
            "rounds_per_evaluation and rounds_per_saving_program_state must be at least 1; got "
            f"{rounds_per_evaluation} and {rounds_per_saving_program_state}."
        )
    if (evaluation_fn is None) != (evaluation_selection_fn is None):
        warnings.warn(
            "Nothing is evaluated unless both evaluation_fn and evaluation_selection_fn are given.",
            stacklevel=2,
        )
    _refuse_state_by_client(training_process)
    managers = list(metrics_managers or ())

    async def conclude(round_number: int, state: Any, metrics: OrderedDict[str, Any]) -> None:
        # Releasing comes first: after a crash in between, the round is redone and not lost.
        if metrics:
            await asyncio.gather(*(m.release(metrics, key=round_number) for m in managers))
        is_due = round_number % rounds_per_saving_program_state == 0
        if program_state_manager is not None and is_due:
            await program_state_manager.save(state, round_number)

    def evaluate(round_number: int, state: Any) -> OrderedDict[str, Any]:
        is_due = round_number % rounds_per_evaluation == 0
        if evaluation_fn is None or evaluation_selection_fn is None or not is_due:
            return OrderedDict()
        started = time.perf_counter()
        metrics = _by_name(evaluation_fn(state, evaluation_selection_fn(round_number)))
        metrics[EVALUATION_TIME_KEY] = time.perf_counter() - started
        return OrderedDict((EVALUATION_METRICS_PREFIX + k, v) for k, v in metrics.items())

    with event_loops.private_loop() as wait_for:
        state, saved, rounds_done = training_process.initialize(), None, 0
        if program_state_manager is not None:
            saved, rounds_done = wait_for(program_state_manager.load_latest(state))
        if saved is None:
            wait_for(conclude(0, state, evaluate(0, state)))
        else:
            state = saved
        for round_number in range(rounds_done + 1, total_rounds + 1):
            started = time.perf_counter()
            output = training_process.next(state, training_selection_fn(round_number))
            state, metrics = _state_and_metrics(output)
            metrics[TRAINING_TIME_KEY] = time.perf_counter() - started
            metrics[ROUND_NUMBER_KEY] = round_number
            metrics.update(evaluate(round_number, state))
            wait_for(conclude(round_number, state, metrics))
    return state


def _refuse_state_by_client(process: Any) -> None:
    if (
        isinstance(process, IterativeProcess)
        and is_same_at_clients(process.initialize.type_signature.result)
        and not is_same_at_clients(process.state_type)
    ):
        raise TypeError(
            "This process keeps a state for each client, and this loop does not know who is in "
            "a cohort. Use `beam_pipelines.run_rounds`, which keeps that state by client id."
        )


def _state_and_metrics(output: Any) -> tuple[Any, OrderedDict[str, Any]]:
    fields = containers.fields(output)
    if fields is None or len(fields) != 2:
        raise TypeError(
            "The training process's next must return two things, the state and the metrics; it "
            f"returned a {type(output).__name__}{f' of {len(fields)}' if fields else ''}."
        )
    return fields[0][1], _by_name(fields[1][1])


def _by_name(metrics: Any) -> OrderedDict[str, Any]:
    """The fields of a named structure. Anything else goes under the name `metrics`."""
    fields = containers.fields(metrics)
    if fields is None or any(name is None for name, _ in fields):
        return OrderedDict(metrics=metrics)
    return OrderedDict((str(name), value) for name, value in fields)
