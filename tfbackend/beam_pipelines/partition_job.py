"""Runs partitioning as one Beam job. Its elements name files; no row goes through the runner."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

import apache_beam as beam

from tfbackend import storage
from tfbackend.beam_pipelines import launcher, runners
from tfbackend.data import sorting
from tfbackend.data.readers.read_context import TableFile
from tfbackend.data.store_builder import StoreBuilder, Task, TaskShare


class _WriteParts(beam.PTransform):
    """Sorts the tasks' rows by client, and writes the new store's parts."""

    def __init__(self, builder: StoreBuilder) -> None:
        super().__init__()
        self._builder = builder

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        builder = self._builder
        # Each reshuffle lets the runner spread what one worker has listed over all of them.
        return (
            pipeline
            | "Start" >> beam.Create([_tasks_path(builder)])
            | "ListTasks" >> beam.FlatMap(_load_tasks, builder)
            | "SpreadTasks" >> beam.Reshuffle()
            | "SortTasks" >> beam.Map(builder.sort_share)
            | "Gather" >> beam.combiners.ToList()
            | "PlanParts" >> beam.FlatMap(builder.plan)
            | "SpreadParts" >> beam.Reshuffle()
            | "WriteParts" >> beam.Map(builder.write_parts)
        )


def dry_run(
    tables: Sequence[storage.Path], builder: StoreBuilder, options: runners.Options
) -> bool:
    """Checks the options before any path is touched. Returns whether they ask for a dry run."""
    with launcher.Launcher(options) as runner:
        _check_reach(runner, tables, builder)
        if runner.is_dry_run:
            write = "Partition" >> _WriteParts(builder)
            runner.dry_run(runner.pipeline(lambda pipeline: pipeline | write))
        return runner.is_dry_run


def run(builder: StoreBuilder, tasks: Sequence[Task], options: runners.Options) -> None:
    """Runs the job that writes the new store's parts."""
    with launcher.Launcher(options) as runner:
        _check_reach(runner, [file.path for task in tasks for file in task.files], builder)
        # The list is a file, so that the job's graph is small however many tables there are.
        listed = [[dataclasses.asdict(file) for file in task.files] for task in tasks]
        storage.write_bytes(_tasks_path(builder), json.dumps(listed).encode())
        runner.run(lambda pipeline: pipeline | "Partition" >> _WriteParts(builder))


def _check_reach(
    runner: launcher.Launcher, tables: Sequence[storage.Path], builder: StoreBuilder
) -> None:
    table = next(filter(storage.is_local, tables), tables[0])
    runner.check_reach({"table": table, "store": builder.path})


def _tasks_path(builder: StoreBuilder) -> str:
    return sorting.scratch(builder.folder, "tasks.json")


def _load_tasks(path: str, builder: StoreBuilder) -> list[TaskShare]:
    listed = enumerate(json.loads(storage.read_bytes(path)))
    return builder.shares([Task(n, [TableFile(**file) for file in files]) for n, files in listed])
