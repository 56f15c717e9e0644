"""Show what a package, a store or a run holds.

For a package: its types and stages, the bytes that each client receives and sends, whether
the fast path applies, each graph's size before and after Grappler, and any op that reads
or writes files. None of its graphs is run. For a run: also its status and what it was given.

Example:
  tfbackend describe package
  tfbackend describe run --json
"""

from __future__ import annotations

import argparse
import json
import os
import textwrap
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage
from tfbackend.data import manifest
from tfbackend.mapreduce import package_files
from tfbackend.tools import partition, wording

if TYPE_CHECKING:
    from tfbackend.mapreduce.package import Package
    from tfbackend.runs.reader import Run

Facts = Mapping[str, Any]

_LABEL_WIDTH = 17
_LONGEST_VALUE = 600


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PACKAGE|STORE|RUN", help="the folder to describe")
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, with nothing cut"
    )


def execute(args: argparse.Namespace) -> int:
    facts = describe(args.path)
    if args.json:
        print(json.dumps(facts, indent=2))
    elif facts["kind"] == "store":
        print(partition.format_description(facts))
    else:
        lines = _run_lines(facts) if facts["kind"] == "run" else _package_lines(facts)
        print(wording.harmless("\n".join(lines)))
    return 0


def describe(source: Package | storage.Path) -> dict[str, Any]:
    """Returns what `tfbackend describe --json` prints, for a `Package` or a folder's path.

    The key `kind` is "package", "store" or "run". None of a package's graphs is run.
    """
    # Each kind needs other heavy modules, and `--help` needs none.
    from tfbackend.runs import directory, reader

    if not isinstance(source, str | os.PathLike):
        return _package_facts(source)
    if reader.is_run(source):
        return _run_facts(reader.load_run(source))
    if storage.is_file(storage.join(source, directory.UNFINISHED)):
        from tfbackend.tools import run_facts

        return run_facts.without_rounds(source)
    if package_files.is_package(source):
        return _package_facts(source)
    if manifest.is_store(source):
        from tfbackend.data import description

        return description.describe(source)
    found = "is no package, store or run" if storage.exists(source) else "does not exist"
    raise errors.InputError(
        f"{os.fspath(source)} {found}. Name the --out of `tfbackend package`, `partition` or `run`."
    )


def _package_facts(source: Package | storage.Path) -> dict[str, Any]:
    from tfbackend.mapreduce import description
    from tfbackend.mapreduce.package import Package

    if isinstance(source, str | os.PathLike):
        return description.describe(Package.load(source)) | {"path": os.fspath(source)}
    if not isinstance(source, Package):
        raise TypeError(f"Expected a Package or a path, found {type(source).__name__}.")
    return description.describe(source)


def _run_facts(run: Run) -> dict[str, Any]:
    from tfbackend.runs import description
    from tfbackend.tools import run_facts

    return run_facts.of(run) | {"package": description.of_package(run)}


def _run_lines(run: Facts) -> Iterator[str]:
    from tfbackend.tools import run_facts

    yield _row("Run", run["path"])
    if "package" not in run:
        yield _row("Status", f"{run['status']}, before its data and its program were stored")
        return
    for label, text in (run_facts.progress(run) | run_facts.choices(run)).items():
        yield _row(label, text)
    kept = run["checkpointed_rounds"]
    yield _row("Checkpoints", f"{len(kept):,}, of rounds {kept[0]} to {kept[-1]}" if kept else 0)
    for key in ("output", "eval", "failed_clients", "privacy"):
        if key in (run["last_round"] or {}):
            label = "Last " + key.replace("_clients", "")
            yield _row(label, json.dumps(run["last_round"][key], ensure_ascii=False))
    yield ""
    yield from _package_lines(run["package"])


def _package_lines(package: Facts) -> Iterator[str]:
    types = package["types"]
    yield _row("Package", package.get("path", "the run's own"))
    yield _row("Fingerprint", package["fingerprint"][:16])
    yield _row("State", types["state"] or "none")
    if types.get("client_state"):
        yield _row("At each client", types["client_state"])
    yield _row("Client data", types["client"])
    yield _row("Output", types["output"])
    if package["has_model"]:
        yield _row("Model", "from Keras" if package["has_keras_model"] else "functional")
    if privacy := package["privacy"]:
        multipliers = ", ".join(map(wording.number, privacy["noise_multipliers"]))
        kind = "Tree aggregation" if privacy.get("has_tree") else "Gaussian noise"
        yield _row("Privacy", f"{kind}, with multipliers {multipliers}")
        if leaks := privacy.get("leaks"):
            yield _row("No epsilon", "; ".join(leaks))
        yield _row("Not private", "; ".join(privacy["not_private"]) or "nothing")
    touching = [
        f"{', '.join(graph['file_operations'])} in `{role}`"
        for role, graph in package["graphs"].items()
        if graph["file_operations"]
    ]
    yield _row("File access", "; ".join(touching) or "none")
    if libraries := package.get("op_libraries"):
        uses = (f"{', '.join(e['ops'])} from {e['distribution'] or e['file']}" for e in libraries)
        yield _row("Op libraries", "; ".join(dict.fromkeys(uses)))
    yield _row("Stages", len(package["stages"]))
    since = wording.since(package.get("since_round"))
    for number, stage in enumerate(package["stages"], 1):
        yield from ("", f"Stage {number}{since}", *_stage_lines(stage))
    yield from ("", *_graph_lines(package["graphs"]), "")
    grappler = package["grappler"]
    yield _row("Grappler", "bypassed, at run time too" if grappler["bypassed"] else "on")
    yield textwrap.indent(grappler["config"].rstrip(), "  ")


def _stage_lines(stage: Facts) -> Iterator[str]:
    for direction in ("down", "up"):
        size = wording.count(stage[f"bytes_{direction}"], "byte") + " per client"
        unknown = "" if stage[f"bytes_{direction}_is_exact"] else ", and values of varying size"
        yield _row(f"  {direction.capitalize()}", size + unknown)
    stopped = f"no, stopped by {', '.join(stage['fast_path_blockers'])}"
    yield _row("  Fast path", "yes" if stage["fast_path"] else stopped)
    least = stage["xla_least_batches"]
    reasons = (
        f"for a core's share of {least} batches or more"
        if least
        else ", ".join(stage["xla_blockers"])
    )
    answer = {True: "yes", False: "no", None: "the run does not say"}[stage["xla"]]
    yield _row("  XLA", f"{answer} ({reasons})" if reasons else answer)
    if stage["has_custom_aggregate"]:
        yield _row("  Aggregation", "the program's own; check it with `tfbackend verify`")


def _graph_lines(graphs: Facts) -> Iterator[str]:
    width = max(len(role) for role in [*graphs, "Nodes"]) + 2
    yield f"{'Nodes':<{width}}  before Grappler    after"
    for role, graph in graphs.items():
        counts = f"{graph['nodes_before_grappler']:>17,}{graph['nodes_after_grappler']:>9,}"
        yield f"{'  ' + role:<{width}}{counts}{'  random' * graph['is_random']}"


def _row(label: str, value: object) -> str:
    text = wording.shortened(str(value), _LONGEST_VALUE)
    return f"{wording.printable(label):<{_LABEL_WIDTH - 1}} {wording.printable(text)}"
