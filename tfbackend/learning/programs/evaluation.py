"""Evaluations that run beside training, and go on after a restart."""

import asyncio
import datetime
import time
from collections.abc import Callable
from typing import Any

from absl import logging

from tfbackend.learning.process import LearningProcess
from tfbackend.learning.programs.model_metrics import extract_and_rewrap_metrics
from tfbackend.learning.programs.pending import PendingEvaluations
from tfbackend.program import arguments
from tfbackend.program.context import check_in_federated_context
from tfbackend.program.data_source import FederatedDataSource
from tfbackend.program.references import materialize_value
from tfbackend.program.release import ReleaseManager, check_manager
from tfbackend.program.state import FileProgramStateManager

_Metrics = ReleaseManager[Any, int] | None
_THIS_ROUND = ("client_work", "eval", "current_round_metrics")
_ALL_ROUNDS = ("client_work", "eval", "total_rounds_metrics")


class EvaluationManager:
    """Evaluates the weights of a training round on cohort after cohort, in a task of their own.

    An evaluation runs one round, and more until `duration` has passed since its start. Its name is
    like `evaluation_of_train_round_00010`. If one fails, the next call of `start_evaluation` or
    `wait_for_evaluations_to_finish` raises its error.

    Args:
        data_source: Each evaluation draws from a new iterator of it.
        aggregated_metrics_manager: Gets each evaluation's totals, with the training round as the
            key, in the order of those rounds.
        create_state_manager_fn: Gives a state manager with a folder of its own for each name: an
            evaluation's, or `eval_manager` for the list of those that have not finished.
        create_process_fn: From an evaluation's name, gives a process like `build_fed_eval`'s and a
            manager, or None, for each round's metrics. Their keys count up from the training round.
        cohort_size: The number of clients in a round.
        duration: How long each evaluation goes on.
    """

    def __init__(
        self,
        data_source: FederatedDataSource,
        aggregated_metrics_manager: _Metrics,
        create_state_manager_fn: Callable[[str], FileProgramStateManager],
        create_process_fn: Callable[[str], tuple[LearningProcess, _Metrics]],
        cohort_size: int,
        duration: datetime.timedelta = datetime.timedelta(hours=24),
    ) -> None:
        if aggregated_metrics_manager is not None:
            check_manager(aggregated_metrics_manager, "aggregated_metrics_manager")
        if not isinstance(duration, datetime.timedelta):
            raise TypeError(f"duration must be a datetime.timedelta; got {duration!r:.80}.")
        self._data_source = data_source
        self._aggregated_metrics_manager = aggregated_metrics_manager
        self._create_state_manager_fn = create_state_manager_fn
        self._create_process_fn = create_process_fn
        self._cohort_size = arguments.count(cohort_size, "cohort_size")
        self._duration = duration
        self._pending = PendingEvaluations(create_state_manager_fn("eval_manager"))
        self._tasks: dict[int, asyncio.Task[None]] = {}

    @property
    def data_source(self) -> FederatedDataSource:
        return self._data_source

    @property
    def aggregated_metrics_manager(self) -> _Metrics:
        return self._aggregated_metrics_manager

    @property
    def create_state_manager_fn(self) -> Callable[[str], FileProgramStateManager]:
        return self._create_state_manager_fn

    @property
    def create_process_fn(self) -> Callable[[str], tuple[LearningProcess, _Metrics]]:
        return self._create_process_fn

    @property
    def cohort_size(self) -> int:
        return self._cohort_size

    @property
    def duration(self) -> datetime.timedelta:
        return self._duration

    async def start_evaluation(
        self, train_round: int, start_timestamp_seconds: int, model_weights: Any
    ) -> None:
        """Saves an evaluation of these weights and starts it, in place of any of the same round."""
        check_in_federated_context()
        train_round = arguments.count(train_round, "train_round", 0)
        self.raise_if_failed()
        await self._stop([train_round])
        await self._pending.discard(train_round)
        states, process, metrics_manager = self._parts(train_round)
        await states.remove_all()
        state = process.set_model_weights(process.initialize(), model_weights)
        await states.save((await materialize_value(state), self._data_source.iterator()), 0)
        await self._pending.add(train_round, start := int(start_timestamp_seconds))
        self._tasks[train_round] = asyncio.create_task(
            self._evaluate(train_round, start, states, process, metrics_manager)
        )

    async def resume_from_previous_state(self) -> None:
        """Starts the unfinished evaluations again, each from its last saved round."""
        for train_round, start in sorted((await self._pending.read()).items()):
            check_in_federated_context()
            if train_round not in self._tasks or self._tasks[train_round].done():
                self._tasks[train_round] = asyncio.create_task(
                    self._evaluate(train_round, start, *self._parts(train_round))
                )

    async def wait_for_evaluations_to_finish(self) -> None:
        """Returns when all have finished. If one fails, stops the others and raises its error."""
        while not any(map(_has_failed, self._tasks.values())) and (
            running := [task for task in self._tasks.values() if not task.done()]
        ):
            await asyncio.wait(running, return_when=asyncio.FIRST_EXCEPTION)
        try:
            self.raise_if_failed()
            if self._tasks:
                raise RuntimeError(
                    f"The evaluations of rounds {sorted(self._tasks)} were cancelled, perhaps as "
                    "their event loop ended. Call resume_from_previous_state() to go on with them."
                )
        finally:
            await self.stop_evaluations()

    async def record_evaluations_finished(self, train_round: int) -> None:
        """Takes an evaluation off the saved list, so that it is not resumed."""
        if not await self._pending.discard(train_round):
            raise RuntimeError(f"No evaluation of training round {train_round} is in progress.")

    def raise_if_failed(self) -> None:
        """Raises the error of an evaluation that has failed, if there is one."""
        for task in self._tasks.values():
            if _has_failed(task):
                task.result()

    async def stop_evaluations(self) -> None:
        """Stops all that are running. `resume_from_previous_state` goes on with them."""
        await self._stop(list(self._tasks))

    async def _stop(self, train_rounds: list[int]) -> None:
        tasks = [self._tasks.pop(number) for number in train_rounds if number in self._tasks]
        running = [task for task in tasks if task.cancel()]
        await asyncio.gather(*running, return_exceptions=True)

    def _parts(self, train_round: int) -> tuple[FileProgramStateManager, LearningProcess, _Metrics]:
        name = f"evaluation_of_train_round_{train_round:05d}"
        made = self._create_process_fn(name)
        if not isinstance(made, tuple | list) or len(made) != 2:
            raise TypeError(
                "create_process_fn must return a pair: the process, and a release manager or None. "
                f"It returned a {type(made).__name__}."
            )
        return self._create_state_manager_fn(name), *made

    async def _evaluate(
        self,
        train_round: int,
        start: int,
        states: FileProgramStateManager,
        process: LearningProcess,
        metrics_manager: _Metrics,
    ) -> None:
        try:
            end = start + self._duration.total_seconds()
            metrics = await self._run_rounds(train_round, end, states, process, metrics_manager)
            if metrics is None:
                logging.warning("The evaluation of round %d has no state, so it ends.", train_round)
            elif self._aggregated_metrics_manager is not None:
                totals = extract_and_rewrap_metrics(metrics, path=_ALL_ROUNDS)
                await self._wait_for_those_before(train_round)
                await self._aggregated_metrics_manager.release(totals, key=train_round)
            # In this order a kill leaves no files that the list has forgotten.
            await states.remove_all()
            await self.record_evaluations_finished(train_round)
        except Exception as error:
            error.add_note(f"Raised in the evaluation of training round {train_round}.")
            raise
        self._tasks.pop(train_round, None)

    async def _run_rounds(
        self,
        train_round: int,
        end: float,
        states: FileProgramStateManager,
        process: LearningProcess,
        metrics_manager: _Metrics,
    ) -> Any:
        """Returns the last round's metrics, or None if no state is saved."""
        saved, done = await states.load_latest(
            (await materialize_value(process.initialize()), self._data_source.iterator())
        )
        while saved is not None:
            state, iterator = saved
            output = process.next(state, iterator.select(self._cohort_size))
            state, metrics = await materialize_value(output)
            if metrics_manager is not None:
                released = extract_and_rewrap_metrics(metrics, path=_THIS_ROUND)
                await metrics_manager.release(released, key=train_round + done)
            # The last round is not saved. A resumed evaluation redoes it, and adds no other.
            if time.time() >= end:
                return metrics
            saved, done = (state, iterator), done + 1
            await states.save(saved, done)
        return None

    async def _wait_for_those_before(self, train_round: int) -> None:
        """A CSV file drops its later rows when it is given an earlier key."""
        while earlier := [task for number, task in self._tasks.items() if number < train_round]:
            await asyncio.wait(earlier)
            if any(number < train_round and t.done() for number, t in self._tasks.items()):
                raise asyncio.CancelledError  # One did not finish, so this one is resumed after it.


def _has_failed(task: asyncio.Task[None]) -> bool:
    return task.done() and not task.cancelled() and task.exception() is not None
