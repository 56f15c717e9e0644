"""What one launch of a run asks for."""

from __future__ import annotations

import dataclasses
import functools
import numbers
import os
from typing import Any

from tfbackend import errors, storage
from tfbackend.beam_pipelines import runners
from tfbackend.data.options import DataOptions
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import arguments, cohorts
from tfbackend.runs.experiment.origins import Origin


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The arguments of `run_rounds`, which documents them. Bad ones raise `InputError` at once.

    Programs are compiled when their packages are first needed.
    """

    # Fixed for the run. `Settings` and the stored package record them, and a resume must match.
    program: Any
    program_origin: Origin
    data: Any
    data_origin: Origin
    data_options: DataOptions
    clients_per_round: int | None
    holdout: float | None
    seed: int | None
    initial_state: str | None
    public_initial_state: bool

    # Free to change from one launch to the next.
    rounds: int
    new_data: bool
    evaluation: Any
    eval_origin: Origin
    eval_data: Any
    eval_data_origin: Origin
    eval_every: int
    delta: float | None
    max_epsilon: float | None
    max_failed_fraction: float
    keep_checkpoints: int | None
    keep_every: int | None
    take_over: bool
    pipeline_options: runners.Options
    rounds_per_job: int | None
    shards: int | None
    xla: bool | None

    def __post_init__(self) -> None:
        arguments.check_counts(minimum=0, rounds=self.rounds, seed=self.seed)
        arguments.check_counts(
            clients_per_round=self.clients_per_round,
            eval_every=self.eval_every,
            keep_checkpoints=self.keep_checkpoints,
            keep_every=self.keep_every,
            rounds_per_job=self.rounds_per_job,
            shards=self.shards,
        )
        arguments.check_fraction(max_failed_fraction=self.max_failed_fraction)
        if self.delta is not None and not 0 < self.delta < 1:
            raise errors.InputError(
                f"--delta must lie between 0 and 1, such as 1e-5, not {self.delta}."
            )
        budget = self.max_epsilon
        if budget is not None and not (isinstance(budget, numbers.Real) and budget > 0):
            raise errors.InputError(f"--max_epsilon must be above 0, such as 8, not {budget!r}.")
        if self.public_initial_state and self.initial_state is None:
            raise errors.InputError("--public_initial_state needs the run as --initial_state.")
        share = self.holdout
        if share is not None and not (isinstance(share, numbers.Real) and 0 < share < 1):
            raise errors.InputError(
                f"--holdout is a share of the clients, above 0 and below 1, such as 0.2, not "
                f"{share!r}. To train on every client, leave it out."
            )
        if self.evaluation is not None and self.eval_data is None and share is None:
            raise errors.InputError(
                "--eval needs clients to evaluate: add --holdout or --eval_data. In Python they "
                "are `evaluation`, `holdout` and `eval_data`."
            )
        if self.xla not in (None, True, False):
            raise errors.InputError(f"xla is True, False or None for auto, not {self.xla!r}.")
        arguments.check_one_store(data=self.data, eval_data=self.eval_data)

    @property
    def data_sources(self) -> list[str]:
        """The data as the run records it."""
        return _sources(self.data, self.data_origin)

    @property
    def eval_data_sources(self) -> list[str]:
        return [] if self.eval_data is None else _sources(self.eval_data, self.eval_data_origin)

    @property
    def evaluation_name(self) -> str | None:
        """The evaluation as the run records it."""
        if self.evaluation is not None:
            return str(self.eval_origin)
        return None if self.eval_package is None else "the program's own"

    @functools.cached_property
    def package(self) -> Package:
        return as_package(self.program)

    @functools.cached_property
    def eval_package(self) -> Package | None:
        """The program that evaluates: the one that was given, or else a learning process's own."""
        if self.evaluation is not None:
            return as_package(self.evaluation)
        is_asked_for = self.eval_data is not None or self.eval_every != 1
        if self.eval_data is None and self.holdout is None:
            return None
        if is_asked_for or self.package.get_model_weights is not None:
            return self.package.evaluation
        return None

    @property
    def sampling(self) -> cohorts.Sampling:
        """How cohorts are drawn. Its numbers are Python's, since JSON cannot hold NumPy's."""
        size, seed = (None if n is None else int(n) for n in (self.clients_per_round, self.seed))
        share = None if self.holdout is None else float(self.holdout)
        return cohorts.Sampling.for_program(self.package.privacy, size, seed, share)

    @property
    def eval_sampling(self) -> cohorts.Sampling:
        """Takes every client of `eval_data` or, with none, every client that is held out."""
        training = self.sampling
        share = training.holdout if self.eval_data is None else None
        return cohorts.Sampling(seed=training.seed, holdout=share, of_held_out=True)

    def keeps_checkpoint(self, number: int, newest: int) -> bool:
        """Whether the checkpoint of a round stays, once the round `newest` is committed."""
        is_milestone = number == 0 or (self.keep_every and number % self.keep_every == 0)
        return bool(is_milestone) or number > newest - (self.recent_checkpoints or newest)

    @property
    def recent_checkpoints(self) -> int | None:
        """How many of the newest checkpoints stay; None for all."""
        # Two leave one to go back to, should the newest be damaged.
        return self.keep_checkpoints or (self.keep_every and 2)


def _sources(data: Any, origin: Origin) -> list[str]:
    return [storage.absolute(path) for path in arguments.paths_in(data)] or [str(origin)]


def as_package(program: Any) -> Package:
    """A package, loaded from its path or compiled from a program."""
    if isinstance(program, Package):
        return program
    if isinstance(program, str | os.PathLike):
        return Package.load(program)
    return Package.from_process(program)
