"""How many tasks a round is cut into, and how many rounds a job holds, on each runner."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from tfbackend.rounds import round as rounds
from tfbackend.runtime import cores

if TYPE_CHECKING:
    from tfbackend.beam_pipelines.target import Target

# A cluster places tasks by hash, so it needs several for each worker to keep them all busy.
_TASKS_PER_WORKER = 4
_ROWS_PER_TASK = 1_000_000
_MAX_TASKS = 4096

# Workers in this process start at once, and the runner's bookkeeping grows with its length.
_ROUNDS_PER_LOCAL_JOB = 20
# Elsewhere a job's workers take from seconds to minutes to start.
_ROUNDS_PER_JOB = 100

# Beam walks a pipeline by recursion, and Dataflow takes graphs up to 10 MB. This many shuffles meet
# both limits, since no step holds a graph, a model or data.
_MAX_SHUFFLES = 200
# Flink's job server overflows its stack on a chain that long.
_MAX_SHUFFLES_ON_A_JOB_SERVER = 60


def layout(target: Target | None, rows: float, shards: int | None) -> rounds.Layout:
    """The layout for a cohort of about that many rows. Inline, there is no target."""
    if target is None or target.is_embedded:
        workers = target.workers if target else 1
        threads = max(cores.core_count() // workers, 1)
        return rounds.Layout(shards or workers, threads, is_inline=target is None)
    tasks = max(_TASKS_PER_WORKER * target.workers, math.ceil(rows / _ROWS_PER_TASK))
    return rounds.Layout(shards or min(tasks, _MAX_TASKS))


def rounds_per_job(target: Target) -> int:
    """The default for `--rounds_per_job`."""
    return _ROUNDS_PER_LOCAL_JOB if target.runs_in_this_process else _ROUNDS_PER_JOB


def max_shuffles(target: Target) -> int:
    """How long a chain one job may be, whatever `--rounds_per_job` says."""
    has_job_server = not (target.is_embedded or target.is_dataflow)
    return _MAX_SHUFFLES_ON_A_JOB_SERVER if has_job_server else _MAX_SHUFFLES
