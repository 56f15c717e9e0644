"""`run.json`: the version of a run's format, what it was started with, and its changes of data."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from tfbackend import errors, storage
from tfbackend.data.options import DataOptions
from tfbackend.formats import Format
from tfbackend.privacy.accounting import Spent
from tfbackend.runs import directory

FORMAT = Format("run", version=3)

# A copy that exists while `run.json` is replaced, since not every filesystem does that at once.
_SPARE = "run.spare.json"
_ADVICE = "Restore it from a copy, or choose another --out."

# The data options that change what a program sees of a given store.
_READING_OPTIONS = ("columns", "batch_size", "fill_empty", "decimal_mark")


@dataclasses.dataclass(frozen=True)
class DataPeriod:
    """The data of a run's rounds, from one round until a later period begins.

    Attributes:
        first_round: The first round over this data.
        rounds_before: How many rounds had run by then, with those that were undone.
        sources: The data as it was given: paths, or the name of a Python object.
        store: The path that its store had.
        folder: The name of the run's own copy, if it was given no store.
        reading: The data options by which rows become clients' values.
        fingerprint: The hash of the store's contents.
        population: How many clients it has.
        cells: Its `ShardReader.cell_options`; None in a run that began as version 1.
        table: Its `ShardReader.table_layout`, if that was recorded. No resume has to match it.
        held_out: How many of its clients `--holdout` keeps out of training.
    """

    first_round: int
    rounds_before: int
    sources: Sequence[str]
    store: str
    folder: str
    reading: dict[str, Any]
    fingerprint: str
    population: int
    cells: dict[str, Any] | None
    table: dict[str, Any] | None = None
    held_out: int = 0

    @property
    def training_population(self) -> int:
        """How many clients a cohort is drawn from."""
        return self.population - self.held_out

    def has_data_of(self, other: DataPeriod) -> bool:
        same_cells = None in (self.cells, other.cells) or self.cells == other.cells
        return same_cells and (self.fingerprint, self.reading) == (other.fingerprint, other.reading)


@dataclasses.dataclass(frozen=True)
class Settings:
    """What a run was started with. Earlier versions lack fields that have a default.

    Attributes:
        seed: The seed, if any.
        clients_per_round: The cohort's size, or None for every client.
        initial_state: The run whose last state this one began with, if any.
        reading: The data options by which rows become clients' values.
        data: The store's path at the start.
        data_fingerprint: The hash of its contents.
        population: How many clients it has.
        data_sources: That data as it was given.
        data_cells: How its cells were read.
        data_table: How its tables were laid out.
        new_data: Each change of data since, oldest first.
        initial_round: The round of `initial_state` that was taken.
        program: The program's name, or its package's path.
        program_settings: What `--set` gave the program's function; None if that is unknown.
        program_defaults: The defaults of the function's other parameters.
        hyperparameters: What the program's `get_hparams` gave for the initial state.
        created: When the run was started.
        versions: Those of this library, Python and the main dependencies at that time.
        holdout: The share of the clients that never train, if any.
        held_out: How many clients of the first data that is.
        inherited: The privacy that `initial_state` had spent, as the fields of a `Spent`.
    """

    seed: int | None
    clients_per_round: int | None
    initial_state: str | None
    reading: dict[str, Any]
    data: str
    data_fingerprint: str
    population: int
    data_sources: Sequence[str] = ()
    data_cells: dict[str, Any] | None = None
    data_table: dict[str, Any] | None = None
    new_data: Sequence[DataPeriod] = ()
    initial_round: int | None = None
    program: str | None = None
    program_settings: dict[str, Any] | None = None
    program_defaults: dict[str, Any] = dataclasses.field(default_factory=dict)
    hyperparameters: Any = None
    created: str | None = None
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    holdout: float | None = None
    held_out: int = 0
    inherited: dict[str, Any] | None = None

    @property
    def spent_before(self) -> Spent:
        """The privacy that was spent before the first round."""
        if self.inherited is not None:
            return Spent.from_json(self.inherited)
        if self.initial_state is None:
            return Spent()
        return Spent(leaks=("an earlier release did not record what an --initial_state had spent",))

    @property
    def populations(self) -> tuple[tuple[int, int], ...]:
        """For each period that stands, its first round and how many clients may train in it."""
        return tuple((data.first_round, data.training_population) for data in self.data_history)

    @property
    def periods(self) -> list[DataPeriod]:
        """The first data and each change, with those whose rounds were all undone."""
        first = DataPeriod(
            first_round=1,
            rounds_before=0,
            sources=list(self.data_sources or [self.data]),
            store=self.data,
            folder=directory.DATA,
            reading=self.reading,
            fingerprint=self.data_fingerprint,
            population=self.population,
            cells=self.data_cells,
            table=self.data_table,
            held_out=self.held_out,
        )
        return [first, *self.new_data]

    @property
    def data_history(self) -> list[DataPeriod]:
        """The periods that stand, in the order of their rounds."""
        standing: list[DataPeriod] = []
        for period in self.periods:
            standing = [old for old in standing if old.first_round < period.first_round]
            if not (standing and standing[-1].has_data_of(period)):
                standing.append(period)
        return standing

    def data_of(self, round_number: int) -> DataPeriod:
        """The data of a round."""
        return [old for old in self.data_history if old.first_round <= max(round_number, 1)][-1]

    def write(self, folder: directory.RunFolder) -> None:
        FORMAT.write_json(folder.path, directory.SETTINGS, dataclasses.asdict(self))

    def update(self, folder: directory.RunFolder) -> None:
        """Makes the stored settings these, in this version of the format. A kill spoils nothing."""
        fields = dataclasses.asdict(self)
        try:
            stored = json.loads(storage.read_bytes(folder.file(directory.SETTINGS)))
        except ValueError:  # The last update was cut short, and the spare has all there is.
            self._read(folder, _SPARE).write(folder)
            stored = None
        wanted = {"format": FORMAT.name, "version": FORMAT.version, **fields}
        if stored != json.loads(json.dumps(wanted)):
            FORMAT.write_json(folder.path, _SPARE, fields)
            self.write(folder)
        storage.delete(folder.file(_SPARE))

    @classmethod
    def read(cls, folder: directory.RunFolder) -> Settings:
        """Raises `InputError` unless the folder holds a run that this release can read."""
        if not folder.is_run():
            raise errors.InputError(
                f"{folder.path} holds no run. Name the folder that `tfbackend run` had as --out."
            )
        try:
            return cls._read(folder, directory.SETTINGS)
        except errors.DamageError:
            if not storage.is_file(folder.file(_SPARE)):
                raise
            return cls._read(folder, _SPARE)

    @classmethod
    def _read(cls, folder: directory.RunFolder, name: str) -> Settings:
        def parse(new_data: Sequence[dict[str, Any]] = (), **fields: Any) -> Settings:
            return cls(new_data=[DataPeriod(**period) for period in new_data], **fields)

        return FORMAT.read_json(folder.path, name, parse, _ADVICE)


def reading_options(options: DataOptions) -> dict[str, Any]:
    """The value of `Settings.reading` for those options."""
    fields = options.to_json()
    missing = {"missing": sorted(set(options.missing))} if options.missing else {}
    return {name: fields[name] for name in _READING_OPTIONS} | missing
