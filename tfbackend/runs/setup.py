"""Creates a run's folder, or checks that a launch continues the run that is there."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator
from typing import Any

from tfbackend import errors, folders, storage
from tfbackend.beam_pipelines import partition, runners
from tfbackend.data.options import DataOptions
from tfbackend.data.shards import ShardReader
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import cohorts, worker_cache
from tfbackend.runs import directory, reader, settings, weights
from tfbackend.runs import lease as leases
from tfbackend.runs.directory import RunFolder

_LOGGER = logging.getLogger(__name__)

_MADE_BY_A_LAUNCH = (
    directory.SETTINGS,
    directory.MARKERS,
    directory.CHECKPOINTS,
    directory.OUTPUTS,
    directory.METRICS,
    directory.PACKAGE,
)
_STORES = (directory.DATA, directory.EVALUATION)


@dataclasses.dataclass(frozen=True)
class Request:
    """What a launch asks for, as far as it bears on the run's files."""

    package: Package
    data: Any
    data_options: DataOptions
    sampling: cohorts.Sampling
    initial_state: str | None
    evaluation: Package | None
    eval_data: Any
    pipeline_options: runners.Options


@dataclasses.dataclass(frozen=True)
class OpenRun:
    """A run that is ready for more rounds.

    Attributes:
        lease: The right to write to it.
        package: Its program, as stored.
        settings: What it was started with.
        store: The path of the clients' store.
        eval_store: That of the held-out clients' store, if this launch evaluates.
    """

    lease: leases.Lease
    package: Package
    settings: settings.Settings
    store: str
    eval_store: str | None


@contextlib.contextmanager
def open_run(folder: RunFolder, request: Request, take_over: bool) -> Iterator[OpenRun]:
    """Holds a run, new or resumed. If it cannot be created, nothing of it is left."""
    folders.check_ours(folder.path, settings.FORMAT, lambda: _foreign_names(folder))
    existed = storage.exists(folder.path)
    try:
        with leases.hold(folder, take_over) as lease:
            # Until a round has run there is nothing to protect, and a mistake can be put right.
            has_begun = folder.is_run() and _has_begun(folder)
            yield _resume(lease, request) if has_begun else _create(lease, request)
    finally:
        _remove_empty_folders(folder, existed)


def _foreign_names(folder: RunFolder) -> list[str]:
    names = set(storage.list_names(folder.path))
    if directory.UNFINISHED in names:
        return []
    if directory.SETTINGS in names:
        settings.Settings.read(folder)  # Refuses a damaged or newer run.
        return []
    # A launch that was killed as it began has left only its lease.
    if storage.list_names(folder.file(directory.LEASES)):
        names -= {directory.LEASES, directory.SCRATCH}
    return sorted(name for name in names if not _is_empty_folder(folder.file(name)))


def _has_begun(folder: RunFolder) -> bool:
    traces = (directory.MARKERS, directory.CHECKPOINTS, directory.OUTPUTS, directory.DISCARDED)
    return any(number > 0 for name in traces for number in folder.numbered_files(name))


def _create(lease: leases.Lease, request: Request) -> OpenRun:
    folder, package = lease.folder, request.package
    state = _initial_state(request)
    storage.write_bytes(folder.file(directory.UNFINISHED), b"", durable=True)
    try:
        _delete(folder, _MADE_BY_A_LAUNCH)
        reader = _prepare(request.data, folder.file(directory.DATA), package, request, replace=True)
        request.sampling.check(len(reader.store))
        eval_store = _prepare_evaluation(folder, request)
        package.save(folder.file(directory.PACKAGE))
        folder.commit({"round": 0}, state, None)
        started = settings.Settings(
            request.sampling.seed,
            request.sampling.clients_per_round,
            request.initial_state,
            settings.reading_options(request.data_options),
            reader.store.path,
            reader.store.fingerprint,
            len(reader.store),
        )
        started.write(folder)
    except BaseException:
        if lease.is_held():
            _delete(folder, (*_MADE_BY_A_LAUNCH, *_STORES, directory.UNFINISHED))
        raise
    storage.delete(folder.file(directory.UNFINISHED))
    return OpenRun(lease, package, started, reader.store.path, eval_store)


def _resume(lease: leases.Lease, request: Request) -> OpenRun:
    folder = lease.folder
    started = settings.Settings.read(folder)
    package = Package.load(folder.file(directory.PACKAGE))
    if package.fingerprint != request.package.fingerprint:
        raise _refusal(folder, "another program, or with other Grappler options")
    was = {"seed": started.seed, "clients_per_round": started.clients_per_round, **started.reading}
    now = {
        "seed": request.sampling.seed,
        "clients_per_round": request.sampling.clients_per_round,
        **settings.reading_options(request.data_options),
    }
    if request.initial_state is not None:
        was["initial_state"], now["initial_state"] = started.initial_state, request.initial_state
    for name, value in now.items():
        if value != was[name]:
            raise _refusal(
                folder, f"{_flag(name, was[name])}, and this launch has {_flag(name, value)}"
            )

    own_store = folder.file(directory.DATA)
    had_own_store = storage.exists(own_store)
    store = _prepare(request.data, own_store, package, request, replace=False).store
    if store.fingerprint != started.data_fingerprint:
        if not had_own_store:
            storage.delete(own_store)
        raise _refusal(folder, f"other data: the {started.population:,} clients of {started.data}")
    return OpenRun(lease, package, started, store.path, _prepare_evaluation(folder, request))


def _initial_state(request: Request) -> worker_cache.Leaves:
    if request.initial_state is None:
        return worker_cache.initial_state(request.package)
    other = reader.load_run(request.initial_state)
    weights.check(
        other.package, request.package, f"The state of {other.path} cannot start this run"
    )
    state = worker_cache.to_leaves(other.state(), other.package.state_type)
    _LOGGER.info("Starting from round %d of %s.", other.rounds, other.path)
    return weights.state_for(request.package, other.package, state)


def _prepare(data: Any, out: str, package: Package, request: Request, replace: bool) -> ShardReader:
    options = request.data_options
    path = partition.prepare_store(
        data, out, package.client_type, options, request.pipeline_options, replace=replace
    )
    return ShardReader(path, package.client_type, options)


def _prepare_evaluation(folder: RunFolder, request: Request) -> str | None:
    if request.evaluation is None:
        return None
    out = folder.file(directory.EVALUATION, directory.DATA)
    reader = _prepare(request.eval_data, out, request.evaluation, request, replace=True)
    path = folder.file(directory.EVALUATION, directory.PACKAGE)
    storage.delete(path)
    request.evaluation.save(path)
    return reader.store.path


def _refusal(folder: RunFolder, difference: str) -> errors.InputError:
    return errors.InputError(
        f"Cannot resume {folder.path}: it was started with {difference}.\n"
        "Repeat its command, or choose another --out. To go on from its model in a new run, "
        f"add --initial_state {folder.path}."
    )


def _flag(name: str, value: Any) -> str:
    if value is None or value == []:
        return f"no --{name}"
    return f"--{name} {','.join(value) if isinstance(value, list) else value}"


def _delete(folder: RunFolder, names: tuple[str, ...]) -> None:
    for name in names:
        storage.delete(folder.file(name))


def _is_empty_folder(path: str) -> bool:
    return storage.is_folder(path) and not storage.list_names(path)


def _remove_empty_folders(folder: RunFolder, existed: bool) -> None:
    if not storage.is_local(folder.path):
        return
    paths = [folder.file(directory.LEASES), folder.file(directory.SCRATCH)]
    for path in paths if existed else [*paths, folder.path]:
        with contextlib.suppress(OSError):  # It is not empty, or not there.
            os.rmdir(path)
