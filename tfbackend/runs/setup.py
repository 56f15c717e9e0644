"""Creates a run's folder, or checks that a launch continues the run that is there."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from tfbackend import errors, folders, storage
from tfbackend.data.shards import ShardReader
from tfbackend.mapreduce.package import Package
from tfbackend.rounds import worker_cache
from tfbackend.rounds.values import Leaves
from tfbackend.runs import directory, metrics_log, same_program, settings, warm_start
from tfbackend.runs.budget import inheritance, limit
from tfbackend.runs.config import RunConfig
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.experiment import data_changes, launches, origins
from tfbackend.runs.held_out import clients as held_out_clients
from tfbackend.runs.lease import Lease, hold
from tfbackend.runs.reader import load_run
from tfbackend.runs.settings import DataPeriod

_MADE_BY_A_LAUNCH = (
    directory.SETTINGS,
    directory.MARKERS,
    directory.CHECKPOINTS,
    directory.CLIENTS,
    directory.OUTPUTS,
    directory.METRICS,
    directory.PRIVACY,
    directory.PACKAGE,
    directory.DESCRIPTION,
    launches.FOLDER,
)
_STORES = (directory.DATA, directory.EVALUATION)
_SAMPLING_FLAGS = ("seed", "clients_per_round", "holdout")


@dataclasses.dataclass(frozen=True)
class OpenRun:
    """A run that is ready for more rounds.

    Attributes:
        lease: The right to write to it.
        package: The program to run.
        stored: The package in the run's folder. Another release may have made it.
        package_path: Where workers find it.
        settings: What it was started with.
        store: The path of the clients' store.
        data: What that store holds. Only `data_changes.record` settles from which round on.
        eval_store: That of the held-out clients' store, if this launch evaluates.
    """

    lease: Lease
    package: Package
    stored: Package
    package_path: str
    settings: settings.Settings
    store: str
    data: DataPeriod
    eval_store: str | None


@contextlib.contextmanager
def open_run(folder: RunFolder, config: RunConfig) -> Iterator[OpenRun]:
    """Creates or resumes a run, and holds its lease. A failed creation leaves nothing behind."""
    parent = config.initial_state
    if parent is not None and storage.resolved(parent) == storage.resolved(folder.path):
        raise errors.InputError(
            f"--initial_state and --out both name {folder.path}. To start a new run from it, "
            "choose another --out. To resume it, leave out --initial_state."
        )
    folders.check_ours(folder.path, settings.FORMAT, lambda: _foreign_names(folder))
    existed = storage.exists(folder.path)
    if not existed and storage.is_local(folder.path):
        # It will hold the clients' data, and figures about them that have no noise.
        os.makedirs(folder.path, mode=0o700, exist_ok=True)
    try:
        with hold(folder, config.take_over, config.rounds) as lease:
            # Until a round has run there is nothing to protect, and a mistake can be put right.
            if not (folder.is_run() and _has_begun(folder)):
                yield _create(lease, config)
                return
            try:
                yield _resume(lease, config)
            finally:
                with contextlib.suppress(OSError):
                    if lease.is_held():
                        data_changes.remove_spare_copies(folder, config)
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
    first = warm_start.first_state(package, parent)
    spent = None if parent is None else inheritance.of(parent, config.public_initial_state)
    limit.check_inheritance(config, spent)
    storage.write_bytes(folder.file(directory.UNFINISHED), b"", durable=True)
    try:
        _delete(folder, _MADE_BY_A_LAUNCH)
        own_store = folder.file(directory.DATA)
        reader = data_changes.prepare(config.data, own_store, package, config, replace=True)
        sampling = config.sampling
        sampling.check_store(reader.store)
        if sampling.holdout is not None and config.initial_state is not None:
            held_out_clients.warn_if_seen(reader.store, sampling.holdout, config.initial_state)
        if parent is not None and config.public_initial_state:
            inheritance.warn_if_same_data(parent, reader.store.fingerprint)
        eval_store = _prepare_evaluation(lease, config, reader.store.path)
        package.save(folder.file(directory.PACKAGE))
        clients = first.clients and first.clients.copied_to(folder.file(directory.CLIENTS))
        folder.commit({"round": 0}, first.leaves, None, clients)
        started = settings.Settings(
            sampling.seed,
            sampling.clients_per_round,
            config.initial_state,
            settings.reading_options(config.data_options),
            reader.store.path,
            reader.store.fingerprint,
            len(reader.store),
            data_sources=config.data_sources,
            data_cells=reader.cell_options,
            data_table=reader.table_layout,
            initial_round=None if parent is None else parent.rounds,
            program=config.program_origin.name,
            program_settings=config.program_origin.settings,
            program_defaults=config.program_origin.defaults,
            hyperparameters=_hyperparameters(package, first.leaves),
            created=launches.now(),
            versions=launches.versions(),
            holdout=sampling.holdout,
            held_out=len(reader.store) - len(sampling.candidates(reader.store)),
            inherited=None if spent is None else dataclasses.asdict(spent),
        )
        started.write(folder)
    except BaseException:
        with contextlib.suppress(ConnectionError):  # The next launch starts afresh in any case.
            if lease.is_held():
                _delete(folder, (*_MADE_BY_A_LAUNCH, *_STORES, directory.UNFINISHED))
        raise
    storage.delete(folder.file(directory.UNFINISHED))
    path = folder.file(directory.PACKAGE)
    return OpenRun(
        lease, package, package, path, started, reader.store.path, started.periods[0], eval_store
    )


def _hyperparameters(package: Package, state: Leaves) -> Any:
    """They tell runs apart even when nothing is known of the programs' settings."""
    if package.get_hparams is None:
        return None
    values = worker_cache.run_graph(package, "get_hparams", state)
    result_type = package.get_hparams.type_signature.result
    return metrics_log.to_json(values, result_type, save=lambda index, data: "not kept")


def _resume(lease: Lease, config: RunConfig) -> OpenRun:
    folder = lease.folder
    started = settings.Settings.read(folder)
    path = folder.file(directory.PACKAGE)
    package = stored = Package.load(path)
    _check_program(folder, started, package, config)
    _check_flags(folder, started, config)
    clients, data = data_changes.find(folder, started, package, config)
    same_program.report_other_weights(package, config.package, folder)
    if package.fingerprint != config.package.fingerprint:
        if not same_program.rounds_agree(package, config.package, folder, clients):
            raise _refusal_after_trial(folder)
        # This release's graphs run. The stored ones stay, so that a kill cannot spoil them.
        package, path = config.package, storage.join(lease.scratch, directory.PACKAGE)
        package.save(path)
    eval_store = _prepare_evaluation(lease, config, clients.store.path)
    started = dataclasses.replace(started, clients_per_round=config.sampling.clients_per_round)
    started.update(folder)  # An older release must not read the rounds that this one commits.
    return OpenRun(lease, package, stored, path, started, clients.store.path, data, eval_store)


def _check_program(
    folder: RunFolder, started: settings.Settings, stored: Package, config: RunConfig
) -> None:
    could_be_same = same_program.could_be_same(stored, config.package)
    was = origins.Origin(started.program or "", started.program_settings, started.program_defaults)
    # A setting may change the initial weights alone, which no fingerprint covers.
    difference = origins.difference(was, config.program_origin, with_defaults=not could_be_same)
    if difference is not None:
        raise _refusal(folder, difference)
    if not could_be_same:
        name = f" ({was})" if was.name and str(was) != str(config.program_origin) else ""
        raise _refusal(folder, f"another program{name}, or with other Grappler options")


def _check_flags(folder: RunFolder, started: settings.Settings, config: RunConfig) -> None:
    reading = settings.reading_options(config.data_options)
    readings = [period.reading for period in data_changes.expected(folder, started)]
    was = {name: getattr(started, name) for name in _SAMPLING_FLAGS}
    was |= reading if reading in readings else readings[0]
    now = {name: getattr(config.sampling, name) for name in _SAMPLING_FLAGS} | reading
    if config.initial_state is not None:
        was["initial_state"], now["initial_state"] = started.initial_state, config.initial_state
    if config.public_initial_state and not started.spent_before.has_public_start:
        raise _refusal(folder, "no --public_initial_state, and this launch has it")
    if started.clients_per_round is None and config.sampling.is_sized_by_program:
        _check_everyone_is_a_cohort(folder, started, config)
        was["clients_per_round"] = now["clients_per_round"]
    for flags in (was, now):
        flags.setdefault("missing", [])
    for name, value in now.items():
        # New tables may have other columns and gaps. A batch's size belongs to the training.
        is_of_the_data = name in (*reading, "missing") and name != "batch_size"
        if value != was[name] and not (is_of_the_data and config.new_data):
            difference = f"{_flag(name, was[name])}, and this launch has {_flag(name, value)}"
            advice = ". To read the data in this way from now on, add --new_data" * is_of_the_data
            raise _refusal(folder, difference + advice)


def _check_everyone_is_a_cohort(
    folder: RunFolder, started: settings.Settings, config: RunConfig
) -> None:
    """Before version 3, a private run with no flag took all clients, whatever its aggregator."""
    for population in {data.training_population for data in started.periods}:
        if population != config.sampling.clients_per_round:
            raise errors.InputError(
                f"Cannot resume {folder.path}: its rounds took all {population:,} clients, but its "
                f"private aggregator divides by {config.sampling.clients_per_round:,}.\n"
                f"To go on from its model, choose another --out and add --initial_state "
                f"{folder.path}."
            )


def _prepare_evaluation(lease: Lease, config: RunConfig, training_store: str) -> str | None:
    """Saves the evaluation's package, and returns the path of the store that it reads."""
    folder, package = lease.folder, config.eval_package
    if package is None:
        return None
    if config.eval_data is None:
        reader = _open_held_out(training_store, package, config)
    else:
        out = folder.file(directory.EVALUATION, directory.DATA)
        reader = data_changes.prepare(config.eval_data, out, package, config, replace=True)
    # The package holds the model once more, and each launch brings its own, so it is not kept.
    storage.delete(folder.file(directory.EVALUATION, directory.PACKAGE))
    package.save(storage.join(lease.scratch, directory.EVALUATION))
    return reader.store.path


def _open_held_out(store: str, evaluation: Package, config: RunConfig) -> ShardReader:
    try:
        return ShardReader(store, evaluation.client_type, config.data_options)
    except errors.InputError as error:
        raise errors.InputError(
            f"--eval cannot read the held-out clients. {error}\n"
            "A run stores only the columns that it trains on. If the evaluation needs others, "
            "make a store with `tfbackend partition`, and give that as --data."
        ) from None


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
