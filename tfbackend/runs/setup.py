"""Creates a run's folder, or checks that a launch continues the run that is there."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from tfbackend import errors, folders, storage
from tfbackend.beam_pipelines import partition
from tfbackend.data.shards import ShardReader
from tfbackend.mapreduce.package import Package
from tfbackend.runs import directory, same_program, settings, warm_start
from tfbackend.runs.config import RunConfig
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.lease import Lease, hold
from tfbackend.runs.reader import load_run

_MADE_BY_A_LAUNCH = (
    directory.SETTINGS,
    directory.MARKERS,
    directory.CHECKPOINTS,
    directory.OUTPUTS,
    directory.METRICS,
    directory.PACKAGE,
    directory.DESCRIPTION,
)
_STORES = (directory.DATA, directory.EVALUATION)


@dataclasses.dataclass(frozen=True)
class OpenRun:
    """A run that is ready for more rounds.

    Attributes:
        lease: The right to write to it.
        package: The program to run.
        package_path: Where workers find it.
        settings: What it was started with.
        store: The path of the clients' store.
        eval_store: That of the held-out clients' store, if this launch evaluates.
    """

    lease: Lease
    package: Package
    package_path: str
    settings: settings.Settings
    store: str
    eval_store: str | None


@contextlib.contextmanager
def open_run(folder: RunFolder, config: RunConfig) -> Iterator[OpenRun]:
    """Creates or resumes a run, and holds its lease. A failed creation leaves nothing behind."""
    folders.check_ours(folder.path, settings.FORMAT, lambda: _foreign_names(folder))
    existed = storage.exists(folder.path)
    try:
        with hold(folder, config.take_over) as lease:
            # Until a round has run there is nothing to protect, and a mistake can be put right.
            has_begun = folder.is_run() and _has_begun(folder)
            yield _resume(lease, config) if has_begun else _create(lease, config)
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


def _create(lease: Lease, config: RunConfig) -> OpenRun:
    folder, package = lease.folder, config.package
    parent = None if config.initial_state is None else load_run(config.initial_state)
    state = warm_start.first_state(package, parent).leaves
    storage.write_bytes(folder.file(directory.UNFINISHED), b"", durable=True)
    try:
        _delete(folder, _MADE_BY_A_LAUNCH)
        reader = _prepare(config.data, folder.file(directory.DATA), package, config, replace=True)
        config.sampling.check(len(reader.store))
        eval_store = _prepare_evaluation(folder, config)
        package.save(folder.file(directory.PACKAGE))
        folder.commit({"round": 0}, state, None)
        started = settings.Settings(
            config.sampling.seed,
            config.sampling.clients_per_round,
            config.initial_state,
            settings.reading_options(config.data_options),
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
    return OpenRun(
        lease, package, folder.file(directory.PACKAGE), started, reader.store.path, eval_store
    )


def _resume(lease: Lease, config: RunConfig) -> OpenRun:
    folder = lease.folder
    started = settings.Settings.read(folder)
    path = folder.file(directory.PACKAGE)
    package = Package.load(path)
    if not same_program.could_be_same(package, config.package):
        raise _refusal(folder, "another program, or with other Grappler options")
    was = {"seed": started.seed, "clients_per_round": started.clients_per_round, **started.reading}
    now = {
        "seed": config.sampling.seed,
        "clients_per_round": config.sampling.clients_per_round,
        **settings.reading_options(config.data_options),
    }
    if config.initial_state is not None:
        was["initial_state"], now["initial_state"] = started.initial_state, config.initial_state
    for name, value in now.items():
        if value != was[name]:
            raise _refusal(
                folder, f"{_flag(name, was[name])}, and this launch has {_flag(name, value)}"
            )

    own_store = folder.file(directory.DATA)
    had_own_store = storage.exists(own_store)
    clients = _prepare(config.data, own_store, package, config, replace=False)
    store = clients.store
    if store.fingerprint != started.data_fingerprint:
        if not had_own_store:
            storage.delete(own_store)
        raise _refusal(folder, f"other data: the {started.population:,} clients of {started.data}")
    if package.fingerprint != config.package.fingerprint:
        if not same_program.rounds_agree(package, config.package, folder, clients):
            raise _refusal_after_trial(folder)
        # This release's graphs run. The stored ones stay, so that a kill cannot spoil them.
        package, path = config.package, storage.join(lease.scratch, directory.PACKAGE)
        package.save(path)
    return OpenRun(lease, package, path, started, store.path, _prepare_evaluation(folder, config))


def _prepare(
    data: Any, out: str, package: Package, config: RunConfig, replace: bool
) -> ShardReader:
    options = config.data_options
    path = partition.prepare_store(
        data, out, package.client_type, options, config.pipeline_options, replace=replace
    )
    return ShardReader(path, package.client_type, options)


def _prepare_evaluation(folder: RunFolder, config: RunConfig) -> str | None:
    if config.eval_package is None:
        return None
    out = folder.file(directory.EVALUATION, directory.DATA)
    reader = _prepare(config.eval_data, out, config.eval_package, config, replace=True)
    path = folder.file(directory.EVALUATION, directory.PACKAGE)
    storage.delete(path)
    config.eval_package.save(path)
    return reader.store.path


def _refusal(folder: RunFolder, difference: str) -> errors.InputError:
    return errors.InputError(
        f"Cannot resume {folder.path}: it was started with {difference}.\n"
        "Repeat its command, or choose another --out. To go on from its model in a new run, "
        f"add --initial_state {folder.path}."
    )


def _refusal_after_trial(folder: RunFolder) -> errors.InputError:
    return errors.InputError(
        f"Cannot resume {folder.path}: another release started it, and this program gives another "
        "result than the one stored. Either it is another program, or this release mends its "
        "result (see CHANGELOG.md).\n"
        f"To go on from its model in a new run, add --initial_state {folder.path} and choose "
        f"another --out. To go on as before, run {folder.file(directory.PACKAGE)} as the program."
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
