"""Lays out several runs on one page: what differs between them, and their metrics overlaid."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

from tfbackend.tools import metrics, wording
from tfbackend.tools.report_page import charts, markup, plots
from tfbackend.tools.report_page.markup import Html, section, tag

_MAX_RESULTS = 20
_WIDEST = 600
_ABSENT = "\N{EM DASH}"

_Key = tuple[metrics.Path, bool]  # A metric, and whether it is the evaluation's.


@dataclasses.dataclass
class Entry:
    """One run, with its labelled lines from `run_facts`."""

    name: str
    records: Sequence[metrics.Record]
    progress: Mapping[str, str]
    choices: Mapping[str, str]

    @functools.cached_property
    def found(self) -> list[metrics.Metric]:
        return metrics.collect(self.records)

    @functools.cached_property
    def curves(self) -> dict[_Key, metrics.Curve]:
        return {
            (metric.path, is_evaluation): curve
            for metric in self.found
            for is_evaluation, curve in ((False, metric.training), (True, metric.evaluation))
            if curve
        }


def render(runs: Sequence[Entry]) -> str:
    """The whole page."""
    plotter = plots.Plotter()
    paths = dict.fromkeys(metric.path for run in runs for metric in run.found)
    own, books = metrics.split(metrics.ranked([metrics.Metric(path) for path in paths]))
    labels = _in_order([list(run.choices) for run in runs])
    same = [label for label in labels if len({run.choices.get(label) for run in runs}) == 1]
    differing = [label for label in labels if label not in same]
    rows = {label: [run.choices.get(label) for run in runs] for label in differing}
    steps = _in_order([list(run.progress) for run in runs])
    progress = {label: [run.progress.get(label) for run in runs] for label in steps}
    return markup.document(
        "tfbackend runs",
        ", ".join(run.name for run in runs),
        section("What differs", _table(runs, rows) or _note("They were all given the same.")),
        section("Results", _table(runs, dict(_results(runs, own)))),
        _plots("Metrics", plotter, runs, own, *_arrays(plotter, runs), *_epsilon(plotter, runs)),
        section("Status and dates", _table(runs, progress)),
        _plots("Bookkeeping", plotter, runs, books, *_time_and_clients(plotter, runs)),
        section("In common", markup.facts({label: runs[0].choices[label] for label in same})),
    )


def _in_order(lists: Sequence[Sequence[str]]) -> list[str]:
    """Every label once. One that only a later list has comes after its neighbour there."""
    merged: list[str] = []
    for labels in lists:
        place = 0
        for label in labels:
            if label not in merged:
                merged.insert(place, label)
            place = merged.index(label) + 1
    return merged


def _table(runs: Sequence[Entry], rows: Mapping[str, Sequence[str | None]]) -> Html:
    if not rows:
        return Html()
    header = ["", *(charts.key(run.name, plots.run_style(i)) for i, run in enumerate(runs))]
    cells = [
        [label, *(wording.shortened(cell or _ABSENT, _WIDEST) for cell in row)]
        for label, row in rows.items()
    ]
    return tag("div.by-run", markup.table(header, cells))


def _results(
    runs: Sequence[Entry], found: Sequence[metrics.Metric]
) -> Iterator[tuple[str, list[str | None]]]:
    """The last value of each metric, with its round if that is not the run's last."""

    def last(run: Entry, curve: metrics.Curve | None) -> str | None:
        return metrics.last_text(curve, len(run.records)) if curve else None

    for name, metric in metrics.named(found[:_MAX_RESULTS]):
        for is_evaluation in (False, True):
            cells = [last(run, run.curves.get((metric.path, is_evaluation))) for run in runs]
            if any(cells):
                yield name + " (evaluation)" * is_evaluation, cells
    spent = [run.records[-1].get("privacy") if run.records else None for run in runs]
    if any(spent):
        yield "Epsilon", [metrics.privacy_text(privacy) if privacy else None for privacy in spent]


def _plots(
    heading: str,
    plotter: plots.Plotter,
    runs: Sequence[Entry],
    found: Sequence[metrics.Metric],
    *more: Html,
) -> Html:
    titles = {}
    for name, metric in metrics.named(found[: charts.MAX_PLOTS]):
        titles[metric.path, False] = charts.caption(metric.path)
        # An evaluation is filed under its training metric's path, whose start is not its own.
        titles[metric.path, True] = charts.caption((name,), is_evaluation=True)
    keys = [key for key in titles if any(key in run.curves for run in runs)]
    drawn = [
        _overlay(plotter, titles[key], runs, [run.curves.get(key, {}) for run in runs])
        for key in keys
    ]
    figures = [figure for figure in (*drawn, *more) if figure]
    notes = [] if figures else ["There are no numbers to plot."]
    if len(found) > charts.MAX_PLOTS:
        notes.append(f"{len(found) - charts.MAX_PLOTS:,} more are not plotted.")
    if any(plots.is_binned(run.curves.get(key, {})) for run in runs for key in keys):
        notes.append(charts.BINNED_NOTE)
    return section(heading, *map(_note, notes), tag("div.charts", *figures))


def _overlay(
    plotter: plots.Plotter, title: Html, runs: Sequence[Entry], curves: Sequence[metrics.Curve]
) -> Html:
    lines = _lines(runs, curves)
    return charts.by_round(plotter, title, lines) if lines else Html()


def _lines(runs: Sequence[Entry], curves: Sequence[metrics.Curve]) -> list[charts.Line]:
    pairs = enumerate(zip(runs, curves, strict=True))
    return [(run.name, plots.run_style(index), curve) for index, (run, curve) in pairs if curve]


def _arrays(plotter: plots.Plotter, runs: Sequence[Entry]) -> Iterator[Html]:
    by_run = [
        {(array.path, array.is_evaluation): array.values for array in metrics.arrays(run.records)}
        for run in runs
    ]
    for key in list(dict.fromkeys(key for found in by_run for key in found))[: charts.MAX_PLOTS]:
        lines = _lines(runs, [found.get(key, {}) for found in by_run])
        yield charts.by_index(plotter, charts.caption(*key), lines, "Each run's newest values")


def _epsilon(plotter: plots.Plotter, runs: Sequence[Entry]) -> Iterator[Html]:
    spent = [metrics.curves(run.records, "privacy").get(("epsilon",), {}) for run in runs]
    yield _overlay(plotter, charts.caption(("Epsilon",)), runs, spent)


def _time_and_clients(plotter: plots.Plotter, runs: Sequence[Entry]) -> Iterator[Html]:
    titles = {
        "seconds": "Seconds per round",
        "clients": "Clients per round",
        "failed_clients": "Failed clients",
    }
    for field, title in titles.items():
        curves = [metrics.curves(run.records, field).get((), {}) for run in runs]
        yield _overlay(plotter, charts.caption((title,)), runs, curves)


def _note(text: str) -> Html:
    return tag("p.note", text)
