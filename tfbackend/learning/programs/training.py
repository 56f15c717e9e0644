"""A training loop that saves each round, releases its results and starts evaluations."""

import asyncio
import copy
import datetime
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from absl import logging

from tfbackend.language import type_analysis
from tfbackend.learning.process import LearningProcess, LearningProcessOutput
from tfbackend.learning.programs.evaluation import EvaluationManager
from tfbackend.learning.programs.model_metrics import extract_and_rewrap_metrics
from tfbackend.program import arguments
from tfbackend.program.context import check_in_federated_context
from tfbackend.program.data_source import (
    FederatedDataSource,
    FederatedDataSourceIterator,
    for_retry,
)
from tfbackend.program.references import materialize_value
from tfbackend.program.release import ReleaseManager, check_manager
from tfbackend.program.state import ProgramStateManager

_ROUNDS_PER_MODEL_RELEASE = 10


class ProgramState(NamedTuple):
    """What `train_model` saves after a round. The timestamp is None unless it evaluates by time."""

    state: Any
    round_number: int
    next_evaluation_timestamp_seconds: int | None
    data_iterator: FederatedDataSourceIterator | None


async def train_model(
    *,
    train_process: LearningProcess,
    initial_train_state: Any = None,
    train_data_source: FederatedDataSource,
    train_per_round_clients: int,
    train_total_rounds: int,
    should_discard_round: Callable[[LearningProcessOutput], bool] | None = None,
    program_state_manager: ProgramStateManager[Any],
    model_output_manager: ReleaseManager[Any, str],
    train_metrics_manager: ReleaseManager[Any, int] | None = None,
    evaluation_manager: EvaluationManager | None,
    evaluation_periodicity: int | datetime.timedelta,
) -> None:
    """Trains up to round `train_total_rounds`, and waits for the evaluations.

    It needs a `FederatedContext`. If a state is saved it goes on from there, with the cohorts that
    an unbroken run would draw. An error in a release, a save or an evaluation ends it.

    Args:
        train_process: Its metrics must have `client_work/train`, if they are to be released.
        initial_train_state: The state of round 0, in place of the result of `initialize`.
        train_data_source: Gives each round's clients.
        train_per_round_clients: The size of a cohort.
        train_total_rounds: The number of the last round, also when resuming.
        should_discard_round: If it is true of a round's output, the round is run again. The
            library's data sources draw a new cohort for that, and any other iterator is put back.
        program_state_manager: Saves a `ProgramState` under each round's number, from 0.
        model_output_manager: Gets the state of every tenth round and of the last, with a key like
            `training_checkpoint_round_10`.
        train_metrics_manager: Gets each round's metrics, with `client_work/train` moved to
            `model_metrics`.
        evaluation_manager: Evaluates the weights of the last round, and of those that are due.
        evaluation_periodicity: Rounds that are multiples of this are due. With a length of time,
            the first round is, and then the first to end so long after the last that was.
    """
    check_in_federated_context()
    cohort_size = arguments.count(train_per_round_clients, "train_per_round_clients", 0)
    last_round = arguments.count(train_total_rounds, "train_total_rounds", 0)
    check_manager(model_output_manager, "model_output_manager")
    if train_metrics_manager is not None:
        check_manager(train_metrics_manager, "train_metrics_manager")
    if evaluation_manager is not None:
        evaluation_periodicity = arguments.period(
            evaluation_periodicity, "evaluation_periodicity", may_be_zero=True
        )

    async def conclude(done: ProgramState, metrics: Any, is_evaluated: bool) -> None:
        number, now = done.round_number, int(time.time())
        if train_metrics_manager is not None:
            released = extract_and_rewrap_metrics(metrics, path=("client_work", "train"))
            await train_metrics_manager.release(released, key=number)
        if number % _ROUNDS_PER_MODEL_RELEASE == 0 or number == last_round:
            await model_output_manager.release(
                done.state, key=f"training_checkpoint_round_{number}"
            )
        if evaluation_manager is not None and is_evaluated:
            weights = train_process.get_model_weights(done.state)
            await evaluation_manager.start_evaluation(number, now, weights)
        # Saving comes last: after a kill before it, the round is redone and nothing is lost.
        await program_state_manager.save(done, number)
        logging.info("Finished training round %d of %d.", number, last_round)

    latest = await _first_state(
        train_process, initial_train_state, train_data_source, program_state_manager
    )
    schedule = _Schedule(evaluation_periodicity, latest.next_evaluation_timestamp_seconds)
    iterator: Any = copy.deepcopy(latest.data_iterator)
    retries = 0
    # A round is concluded while the next one runs, so no more than two states are alive.
    concluding: asyncio.Task[None] | None = None
    try:
        if evaluation_manager is not None:
            await evaluation_manager.resume_from_previous_state()
        while (number := int(latest.round_number) + 1) <= last_round:
            output = await materialize_value(
                train_process.next(latest.state, iterator.select(cohort_size))
            )
            if concluding is not None:
                await concluding
            if isinstance(evaluation_manager, EvaluationManager):
                evaluation_manager.raise_if_failed()
            if should_discard_round is not None and should_discard_round(output):
                logging.info("Training round %d is discarded, and runs again.", number)
                retries += 1
                iterator = for_retry(latest.data_iterator, retries)
                continue
            retries = 0
            is_evaluated = evaluation_manager is not None and (
                number == last_round or schedule.claims(number)
            )
            latest = ProgramState(output.state, number, schedule.timestamp, copy.deepcopy(iterator))
            concluding = asyncio.create_task(conclude(latest, output.metrics, is_evaluated))
        if concluding is not None:
            await concluding
        if evaluation_manager is not None:
            await evaluation_manager.wait_for_evaluations_to_finish()
    except BaseException:
        if concluding is not None:
            await asyncio.wait([concluding])  # A finished round is worth saving.
        if isinstance(evaluation_manager, EvaluationManager):
            await evaluation_manager.stop_evaluations()
        raise


async def _first_state(
    process: LearningProcess,
    given: Any,
    data_source: FederatedDataSource,
    state_manager: ProgramStateManager[Any],
) -> ProgramState:
    """The latest saved state, or that of round 0, which is then saved."""
    state = await materialize_value(process.initialize() if given is None else given)
    if given is not None and isinstance(process, LearningProcess):
        # Saved states are matched by name, so this one needs the containers of the later ones.
        state = type_analysis.type_to_py_container(state, process.initialize.type_signature.result)
    first = ProgramState(state, 0, None, data_source.iterator())
    saved, _ = await state_manager.load_latest(first)
    if saved is not None:
        logging.info("Going on after training round %d.", saved.round_number)
        return saved
    await state_manager.save(first, 0)
    return first


class _Schedule:
    """Which rounds are due for evaluation."""

    def __init__(self, period: int | datetime.timedelta, timestamp: int | None) -> None:
        self._period = period
        self._next_time: float | None = timestamp

    @property
    def timestamp(self) -> int | None:
        """When the next one is due, if that goes by time."""
        return None if self._next_time is None else int(self._next_time)

    def claims(self, round_number: int) -> bool:
        """Whether the round that has just ended is due. If so, the next period starts now."""
        if isinstance(self._period, int):
            return round_number % self._period == 0
        now = time.time()
        if self._next_time is not None and now < self._next_time:
            return False
        self._next_time = now + self._period.total_seconds()
        return True
