"""Write a run's report: one HTML page of metrics, timings, privacy and stages.

`tfbackend run` writes it when it ends. Use this for a run that is still going,
was stopped, or was started from Python.

Example:
  tfbackend report run
"""

from __future__ import annotations

import argparse

from tfbackend import storage

FILE = "report.html"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=f"the run's folder, which gets {FILE}")


def execute(args: argparse.Namespace) -> int:
    print(f"Wrote {write_report(args.run)}")
    return 0


def write_report(run_path: storage.Path) -> str:
    """Writes the page for the rounds committed so far, and returns its path."""
    from tfbackend.runs import reader

    run = reader.load_run(run_path)

    from tfbackend.mapreduce import description
    from tfbackend.tools.report_page import page, stages

    diagram = stages.diagram(description.describe(run.package))
    text = page.render(run.path, run.records, diagram)
    path = storage.join(run_path, FILE)
    storage.write_bytes(path, text.encode("utf-8", "backslashreplace"))
    return path
