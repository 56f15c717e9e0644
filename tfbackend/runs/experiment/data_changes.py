"""Opens a launch's data, finds whether it is the run's, and records a change to other data."""

from __future__ import annotations

import dataclasses
import logging
import os
import re
from typing import Any

from tfbackend import errors, plurals, storage
from tfbackend.beam_pipelines import partition
from tfbackend.data import manifest
from tfbackend.data.manifest import Manifest
from tfbackend.data.shards import ShardReader
from tfbackend.mapreduce.package import Package
from tfbackend.runs import directory
from tfbackend.runs.config import RunConfig
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.settings import DataPeriod, Settings, reading_options

_LOGGER = logging.getLogger(__name__)

_COPY = re.compile(rf"{directory.DATA}(-\d+)?")


def prepare(data: Any, out: str, package: Package, config: RunConfig, replace: bool) -> ShardReader:
    """Opens data for a package. All but a store is copied to `out`."""
    options = config.data_options
    path = partition.prepare_store(
        data, out, package.client_type, options, config.pipeline_options, replace=replace
    )
    return ShardReader(path, package.client_type, options)


def expected(folder: RunFolder, settings: Settings) -> list[DataPeriod]:
    """The data that needs no `--new_data`. Until a change has its first round, either side does."""
    last, newest = settings.periods[-1], max(folder.numbered_files(directory.MARKERS), default=0)
    return [last] if newest >= last.first_round else [last, settings.data_of(newest)]


def find(
    folder: RunFolder, settings: Settings, package: Package, config: RunConfig
) -> tuple[ShardReader, DataPeriod]:
    """Opens the launch's data, and refuses other data unless the launch has `--new_data`.

    Other data gets a new folder, so nothing that the run needs is touched before `record`.
    """
    known = expected(folder, settings)
    last = known[0]
    is_plain = not config.new_data and all(map(last.has_data_of, known))
    name = last.folder if is_plain else f"{directory.DATA}-{len(settings.periods) + 1}"
    out = folder.file(name)
    existed = storage.exists(out)
    try:
        clients = prepare(config.data, out, package, config, replace=not is_plain)
    except partition.OtherData:
        raise _refusal(folder, last) from None
    store = clients.store
    given = DataPeriod(
        first_round=0,
        rounds_before=0,
        sources=config.data_sources,
        store=store.path,
        folder=name,
        reading=reading_options(config.data_options),
        fingerprint=store.fingerprint,
        population=len(store),
        cells=clients.cell_options,
        table=clients.table_layout,
        held_out=len(store) - len(config.sampling.candidates(store)),
    )
    same = next(filter(given.has_data_of, known), None)
    try:
        if same is None and not config.new_data:
            raise _refusal(folder, last)
        config.sampling.check_store(store)
    except errors.InputError:
        if not existed:
            storage.delete(out)
        raise
    if same is None:
        if store.path != out and _is_a_copy(out):
            storage.delete(out)  # Left by a change that was cut short, and of other data.
        return clients, given
    # The run's copy stays the one that counts. A second one goes with the spare copies.
    return clients, dataclasses.replace(given, folder=same.folder, store=same.store)


def _refusal(folder: RunFolder, last: DataPeriod) -> errors.InputError:
    had = (
        "was started with" if last.first_round == 1 else f"has had, from round {last.first_round},"
    )
    path = folder.file(last.folder)
    has_copy = manifest.is_store(path) and Manifest.read(path).fingerprint == last.fingerprint
    copy = f" (--data {path} is a copy)" if has_copy else ""
    return errors.InputError(
        f"Cannot resume {folder.path}: it {had} other data: {_described(last)}. "
        "This launch's data differs.\n"
        "To go on over the new data, add --new_data. To keep the old, give that again"
        f"{copy}. For a new run, choose another --out."
    )


def _described(data: DataPeriod) -> str:
    return f"the {plurals.count(data.population, 'client')} of {', '.join(data.sources)}"


def record(
    folder: RunFolder, settings: Settings, given: DataPeriod, rounds: int, discarded: int
) -> Settings:
    """Notes that the rounds after `rounds` have the given data, unless the run says so already."""
    last = settings.periods[-1]
    is_same = last.has_data_of(given)
    if is_same and last.first_round <= rounds + 1:
        return settings
    period = dataclasses.replace(given, first_round=rounds + 1, rounds_before=rounds + discarded)
    changed = dataclasses.replace(settings, new_data=[*settings.new_data, period])
    changed.update(folder)
    if not settings.data_of(rounds).has_data_of(given):
        _LOGGER.info("From round %d on, the data is %s.", period.first_round, _described(period))
        if manifest.is_store(old := folder.file(last.folder)) and not is_same:
            _LOGGER.info("The old data's copy stays in %s. Delete it once nothing needs it.", old)
    return changed


def remove_spare_copies(folder: RunFolder, config: RunConfig) -> None:
    """Deletes the copies that were never the run's data. Other runs may read those that were."""
    needed = {period.folder for period in Settings.read(folder).periods}
    given = {os.path.realpath(path) for path in config.data_sources + config.eval_data_sources}
    for name in filter(_COPY.fullmatch, storage.list_names(folder.path)):
        path = folder.file(name)
        if name not in needed and os.path.realpath(path) not in given and _is_a_copy(path):
            storage.delete(path)


def _is_a_copy(path: str) -> bool:
    """Whether the folder is a store or the start of one, and not something of the user's."""
    return any(map(manifest.FOLDER_NAME.fullmatch, storage.list_names(path)))
