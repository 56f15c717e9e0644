"""Which clients an evaluation has: how its data is read, and whether the model has seen them."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from tfbackend import errors, storage
from tfbackend.beam_pipelines.partition import Tables
from tfbackend.data import fetching, manifest, names
from tfbackend.data.options import DataOptions
from tfbackend.data.readers import tables
from tfbackend.data.readers.read_context import ReadContext, TableFile
from tfbackend.data.store import ClientStore
from tfbackend.rounds import arguments
from tfbackend.rounds.cohorts import Indices, Sampling
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.held_out import clients as held_out_clients
from tfbackend.runs.reader import Run
from tfbackend.scoring.evaluation import grouping
from tfbackend.scoring.evaluation.model import EvaluatedModel
from tfbackend.scoring.table_options import TrainingTable

_LOGGER = logging.getLogger(__name__)

# A client must fit in memory, so a table with none is dealt into groups of about this size.
_GROUP_BYTES = 1 << 18
_GLANCE_BYTES = 1 << 16


@dataclasses.dataclass(frozen=True)
class Reading:
    """How the data is read.

    Attributes:
        options: Training's, where they hold for this data, and the user's.
        tables: Their listing; None for a store or a Python object.
        no_clients: If a table names no clients, a sentence that says so.
        has_real_ids: False if ids are made up now, and would match the run's only by chance.
    """

    options: DataOptions
    tables: Tables | None = None
    no_clients: str | None = None
    has_real_ids: bool = True

    @property
    def files(self) -> Sequence[TableFile]:
        return self.tables.files if self.tables else ()

    @classmethod
    def of(cls, training: TrainingTable, data: Any, given: DataOptions) -> Reading:
        paths = arguments.paths_in(data)
        if not paths or manifest.is_store(paths[0]):
            return cls(training.options_for_all([], given))
        found = Tables.find(paths)
        files = found.files
        options = training.options_for_all(files, given)
        if options.split:
            return cls(options, found, has_real_ids="split" in training.options)
        if given.client_column or options.client_from_file or _any_has_clients(files, options):
            return cls(options, found)
        by_format = dataclasses.replace(options, client_column=None)
        # As LEAF's JSON names them.
        if by_format != options and all(_has_clients(ReadContext(f, by_format)) for f in files):
            return cls(by_format, found)
        column = names.fold(options.client_column or "")
        dealt = dataclasses.replace(
            options,
            client_column=None,
            drop_empty=[name for name in options.drop_empty if names.fold(name) != column],
            split="iid",
            num_clients=1 + sum(file.size for file in files) // _GROUP_BYTES,
        )
        lacks = f"the column {options.client_column!r}" if column else "a known column of clients"
        return cls(dealt, found, f"{files[0].name} lacks {lacks}", has_real_ids=False)

    def check_suits(self, model: EvaluatedModel, flags_by_client: Sequence[str]) -> None:
        """Refuses a table with no clients if the flags, or the figures, depend on the clients."""
        if self.no_clients is None:
            if "--held_out" in flags_by_client and not self.has_real_ids:
                raise errors.InputError(
                    "--held_out goes by the clients' ids, and --split makes up new ones. Name the "
                    "column of the ids with --client_column instead."
                )
            return
        advice = "Name the column of the clients' ids with --client_column."
        if flags_by_client:
            raise errors.InputError(
                f"{self.no_clients}, which {flags_by_client[0]} needs. {advice}"
            )
        if reason := grouping.why_it_matters(model):
            raise errors.InputError(
                f"{self.no_clients}, and the figures depend on which rows are one client's, since "
                f"{reason}.\n{advice} To take all rows for one new client's, add --split iid "
                "--num_clients 1."
            )
        _LOGGER.warning(
            "%s, so there are only overall metrics. For the spread across clients, add "
            "--client_column.",
            self.no_clients,
        )


def own_store(run: Run, number: int) -> str:
    """The path of the store that a round trained on."""
    period = run.settings.data_of(number)
    store = held_out_clients.store_of(RunFolder(storage.absolute(run.path)), period)
    if store is None:
        raise errors.InputError(
            f"The store {period.store} no longer holds the data of {run.path}. Give it as --data."
        )
    return store.path


def sampling(run: Run, held_out: bool) -> Sampling:
    """Takes every client, or every held-out one. It is seeded, so that figures can be repeated."""
    if held_out and run.settings.holdout is None:
        raise errors.InputError(
            f"{run.path} was trained with no --holdout, so it has no held-out clients. Leave out "
            "--held_out, and give as --data clients that it has not seen."
        )
    share = run.settings.holdout if held_out else None
    return Sampling(seed=run.settings.seed or 0, holdout=share, of_held_out=held_out)


def count_trained_on(
    run: Run, number: int, store: ClientStore, chosen: Indices, reading: Reading
) -> int | None:
    """How many of the chosen clients were among training's, or None if unknown. Warns of any."""
    is_same = any(store.fingerprint == period.fingerprint for period in run.settings.periods)
    is_made_up = (store.manifest.options or {}).get("split") is not None
    if is_made_up and not is_same:  # Such ids say nothing about the rows.
        trained_files = {path for period in run.settings.periods for path in period.sources}
        if number and (again := trained_files & {file.path for file in reading.files}):
            _LOGGER.warning("The run trained on %s, so these figures may be too good.", min(again))
        return None
    seen = held_out_clients.trained_on(storage.absolute(run.path), number, store.id_array(chosen))
    if seen is None:
        _LOGGER.warning("The run's store is gone, so it may have trained on these clients.")
        return None
    if count := int(seen.sum()):
        advice = " --held_out leaves them out." * (run.settings.holdout is not None)
        _LOGGER.warning(
            "%s of these %s clients were among those that the model trained on, so the figures "
            "may be better than on new clients.%s",
            f"{count:,}",
            f"{len(chosen):,}",
            advice if count < len(chosen) else "",
        )
    return count


class _Glance(ReadContext):
    """For reading only a file's first rows."""

    @property
    def chunk_bytes(self) -> int:
        return _GLANCE_BYTES


def _any_has_clients(files: Sequence[TableFile], options: DataOptions) -> bool:
    with contextlib.suppress(errors.InputError):  # A whole chunk may settle what a few rows cannot.
        if _has_clients(_Glance(files[0], options)):
            return True
    contexts = [ReadContext(file, options) for file in files]
    return any(fetching.each(_has_clients, contexts, files[0].path))


def _has_clients(context: ReadContext) -> bool:
    chunk = next(tables.read(context), None)
    if chunk is None:
        return False
    wanted = context.options.client_column or chunk.client_column
    return wanted is not None and names.find(wanted, chunk.rows.schema.names) is not None
