"""Partitioning as one Beam job. Its elements describe files; no row passes through the runner."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence

import apache_beam as beam

from tfbackend import storage
from tfbackend.beam_pipelines import launcher, runners
from tfbackend.data import sorting
from tfbackend.data.draft import Draft, Task
from tfbackend.data.readers.reading import TableFile


class _WriteParts(beam.PTransform):
    """Sorts the tasks' rows by client, into the parts of a draft."""

    def __init__(self, draft: Draft) -> None:
        super().__init__()
        self._draft = draft

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        draft = self._draft
        # Each reshuffle lets the runner spread what one worker has listed over all of them.
        return (
            pipeline
            | "Start" >> beam.Create([_tasks_path(draft)])
            | "ListTasks" >> beam.FlatMap(_load_tasks)
            | "SpreadTasks" >> beam.Reshuffle()
            | "SortTask" >> beam.Map(draft.sort_task)
            | "Gather" >> beam.combiners.ToList()
            | "PlanParts" >> beam.FlatMap(draft.plan)
            | "SpreadParts" >> beam.Reshuffle()
            | "WritePart" >> beam.Map(draft.write_part)
        )


def rehearse(tables: Sequence[storage.Path], draft: Draft, options: runners.Options) -> bool:
    """Checks the options before any path is touched. Says whether that was all that they ask."""
    with launcher.Launcher(options) as runner:
        _check_reach(runner, tables, draft)
        if runner.is_dry_run:
            runner.pipeline(lambda pipeline: pipeline | "Partition" >> _WriteParts(draft))
        return runner.is_dry_run


def run(draft: Draft, tasks: Sequence[Task], options: runners.Options) -> None:
    """Writes the draft's parts."""
    with launcher.Launcher(options) as runner:
        _check_reach(runner, [file.path for task in tasks for file in task.files], draft)
        # The list is a file, so that the job's graph is small however many tables there are.
        listed = [[dataclasses.asdict(file) for file in task.files] for task in tasks]
        storage.write_bytes(_tasks_path(draft), json.dumps(listed).encode())
        runner.run(lambda pipeline: pipeline | "Partition" >> _WriteParts(draft))


def _check_reach(runner: launcher.Launcher, tables: Sequence[storage.Path], draft: Draft) -> None:
    table = next(filter(storage.is_local, tables), tables[0])
    runner.check_reach({"table": table, "store": draft.path})


def _tasks_path(draft: Draft) -> str:
    return sorting.scratch(draft.folder, "tasks.json")


def _load_tasks(path: str) -> Iterator[Task]:
    for number, files in enumerate(json.loads(storage.read_bytes(path))):
        yield Task(number, [TableFile(**file) for file in files])
