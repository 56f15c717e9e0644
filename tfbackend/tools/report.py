"""Write one HTML page about a run, or one that compares several.

For one run: its settings, metrics, timings, privacy and stages. `tfbackend run` writes that page
when it ends. For several: their metrics overlaid, and a table of what differs.

Example:
  tfbackend report run
  tfbackend report slow fast --out comparison.html
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfbackend import errors, storage, waits
from tfbackend.tools import wording

if TYPE_CHECKING:
    from tfbackend.runs.reader import Run

FILE = "report.html"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder")
    parser.add_argument(
        "--out", metavar="FILE", help=f"the page to write (default, for one run: RUN/{FILE})"
    )


def execute(args: argparse.Namespace) -> int:
    from tfbackend.runs import description, reader

    paths = list({storage.absolute(path): path for path in args.runs}.values())
    if args.out is not None:
        _check_out(args.out)
    elif len(paths) > 1:
        raise errors.InputError("A page about several runs needs a name. Add --out FILE.html.")
    runs = [reader.load_run(path) for path in paths]
    if len(runs) == 1:
        written = write_report(runs[0], description.of_package(runs[0]), args.out)
    else:
        written = _write_comparison(runs, args.out)
    print(f"Wrote {wording.printable(written)}")
    return 0


def _records(run: Run) -> list[dict[str, Any]]:
    """The run's lines, of which the last has all the privacy that is spent."""
    if not run.records or run.privacy is None:
        return run.records
    return [*run.records[:-1], run.records[-1] | {"privacy": run.privacy}]


@waits.on("Writing the report")
def write_report(run: Run, package: Mapping[str, Any], out: str | None = None) -> str:
    """Writes the page for a run and the facts of its package, and returns the page's path."""
    from tfbackend.tools import run_facts
    from tfbackend.tools.report_page import page, spread, stages

    facts = run_facts.of(run)
    about = run_facts.progress(facts) | run_facts.choices(facts)
    changes = [data["first_round"] for data in facts["data"][1:]]
    diagram, across_clients = stages.diagram(package), spread.sections(run)
    text = page.render(run.path, _records(run), diagram, about, changes, across_clients)
    return _write(out or storage.join(run.path, FILE), text)


@waits.on("Writing the report")
def _write_comparison(runs: Sequence[Run], out: str) -> str:
    from tfbackend.runs import description
    from tfbackend.tools import run_facts
    from tfbackend.tools.report_page import comparison

    entries = []
    for run in runs:
        facts = run_facts.of(run)
        choices = run_facts.choices(facts)
        choices["Program's fingerprint"] = description.fingerprint(run)[:16]
        entries.append(
            comparison.Entry(run.path, _records(run), run_facts.progress(facts), choices)
        )
    return _write(out, comparison.render(entries))


def _check_out(out: str) -> None:
    if not out or out.endswith("/") or storage.is_folder(out):
        example = storage.join(out, FILE)
        raise errors.InputError(f"--out names the page's file, such as {example}, not a folder.")
    if storage.is_file(out) and storage.size(out) and not out.lower().endswith((".html", ".htm")):
        raise errors.InputError(
            f"{out} exists and is not named as a page, so it is left as it is. Give --out a new "
            "file, or one that ends in .html."
        )


def _write(path: str, text: str) -> str:
    storage.write_bytes(path, text.encode("utf-8", "backslashreplace"))
    return path
