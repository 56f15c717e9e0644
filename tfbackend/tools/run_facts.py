"""What is known of a run beside its metrics: as JSON, and as labelled lines for people."""

from __future__ import annotations

import dataclasses
import datetime
import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfbackend import storage
from tfbackend.runs import directory
from tfbackend.runs.experiment import launches, status
from tfbackend.tools import metrics, wording

if TYPE_CHECKING:
    from tfbackend.runs.reader import Run

Facts = Mapping[str, Any]


def of(run: Run) -> dict[str, Any]:
    """What `run --json` and `describe RUN --json` have in common."""
    folder = directory.RunFolder(storage.absolute(run.path))
    data_keys = ("first_round", "sources", "fingerprint", "population", "held_out", "reading")
    return {
        "kind": "run",
        "path": run.path,
        **dataclasses.asdict(status.of(run.path)),
        "rounds": run.rounds,
        "seconds": sum(record["seconds"] for record in run.records),
        "checkpointed_rounds": run.checkpointed_rounds,
        "settings": dataclasses.asdict(run.settings),
        "data": [
            {key: getattr(period, key) for key in data_keys} for period in run.settings.data_history
        ],
        "launches": [dataclasses.asdict(launch) for launch in launches.read_all(folder)],
        "last_round": run.records[-1] if run.records else None,
        "privacy": run.privacy,
    }


def without_rounds(path: storage.Path) -> dict[str, Any]:
    """The first of those facts, for a folder that holds no run, or none yet."""
    standing = dataclasses.asdict(status.of(path))
    return {"kind": "run", "path": os.fspath(path), **standing, "rounds": 0, "last_round": None}


def progress(run: Facts) -> dict[str, str]:
    """How far the run has come, and when."""
    target, last = run["target_rounds"], (run["launches"] or [{}])[-1]
    rounds = f"{run['rounds']:,}" + (f" of {target:,}" if (target or 0) > run["rounds"] else "")
    lines = {
        "Status": run["status"] + " (the run does not say whether it finished)" * (target is None),
        "Error": (run["error"] or "").partition("\n")[0],
        "Rounds": f"{rounds}, in {wording.duration(run['seconds'])}",
        "Epsilon": metrics.privacy_text(run["privacy"]) if run["privacy"] else "",
        "Started": _date(run["settings"]["created"]),
        "Resumed": _date(last.get("started")) if len(run["launches"]) > 1 else "",
        "Ended": _date(last.get("ended")) if run["status"] != launches.RUNNING else "",
    }
    return {label: text for label, text in lines.items() if text}


def choices(run: Facts) -> dict[str, str]:
    """What the run was given. Two runs that were given the same have the same lines."""
    return {label: text for label, text in _choices(run) if text}


def _choices(run: Facts) -> Iterator[tuple[str, str]]:
    started, last = run["settings"], (run["launches"] or [{}])[-1]
    yield "Program", started["program"] or ""
    values = (started["program_settings"] or {}) | started["program_defaults"]
    for name in sorted(values):
        yield f"Setting {name}", repr(values[name])
    for path, value in metrics.leaves(started["hyperparameters"]):
        text = f"{value:.7g}" if isinstance(value, float) else str(value)  # They are float32.
        yield f"Hyperparameter {metrics.name(path)}", text
    yield "Seed", "none" if started["seed"] is None else str(started["seed"])
    yield "Clients a round", str(started["clients_per_round"] or "all")
    if started["initial_state"]:
        number = started["initial_round"]
        yield "Started from", started["initial_state"] + f", round {number}" * (number is not None)
    for data in run["data"]:
        since = wording.since(data["first_round"])
        clients = wording.count(data["population"], "client")
        sources = ", ".join(data["sources"])
        yield f"Data{since}", f"{sources} ({clients}, contents {data['fingerprint'][:8]})"
        if share := started["holdout"]:
            training = data["population"] - data["held_out"]
            counts = f"{data['held_out']:,} held out, {training:,} in training"
            yield f"Holdout{since}", f"{share:g} of the clients: {counts}"
        yield f"Data flags{since}", _flags(data["reading"])
    yield "Evaluation", last.get("evaluation") or ""
    yield "Evaluation data", ", ".join(last.get("eval_data", ()))
    yield "Versions", _versions(started["versions"])
    if last and last["versions"] != started["versions"]:
        yield "Versions now", _versions(last["versions"])


def _flags(reading: Facts) -> str:
    return " ".join(
        f"--{name} {value}"
        for name, values in reading.items()
        for value in (values if isinstance(values, list) else [values])
        if value is not None
    )


def _versions(versions: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())


def _date(stamp: str | None) -> str:
    return f"{datetime.datetime.fromisoformat(stamp):%Y-%m-%d %H:%M:%S} UTC" if stamp else ""
