"""Lays out a run's records as one page that needs no other file, no network and no script."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Sequence
from importlib import resources

import numpy as np

from tfbackend.tools import metrics, wording
from tfbackend.tools.report_page import markup, plots
from tfbackend.tools.report_page.markup import Html, tag

_MAX_PLOTS = 200
_MAX_ROWS = 1000
_MAX_FAILURES = 50
_WIDEST = 600
_REJECTED = "rejected_clients"

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy"'
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)

Records = Sequence[metrics.Record]
Line = tuple[str, str, metrics.Curve]  # A label, a colour's name, and the values.


def render(title: str, records: Records, diagram: Html) -> str:
    """The whole page."""
    style = resources.files(__package__).joinpath("style.css").read_text(encoding="utf-8")
    head = tag("head", _HEAD, tag("title", f"{title} - tfbackend"), tag("style", Html(style)))
    body = tag(
        "main",
        tag("header", tag("p.eyebrow", "tfbackend run"), tag("h1", title)),
        *(_results(records) if records else [tag("p.note", "No round has been committed yet.")]),
        _section("Stages of a round", diagram),
        _last_output(records[-1]) if records else "",
    )
    return f'<!doctype html>\n<html lang="en">{head}\n{tag("body", body)}</html>\n'


def _results(records: Records) -> list[Html]:
    plotter = plots.Plotter()
    found = metrics.collect(records)
    rejected = [metric for metric in found if metric.path[-1:] == (_REJECTED,) and metric.training]
    others = [metric for metric in found if metric.path[-1:] != (_REJECTED,)]
    return [
        tag("div.tiles", *_tiles(records, others)),
        _metrics_section(plotter, records, others),
        _clients_section(plotter, records, rejected[0].training if rejected else {}),
        _privacy_section(plotter, records),
    ]


def _tiles(records: Records, found: Sequence[metrics.Metric]) -> Iterator[Html]:
    def tile(label: str, value: str) -> Html:
        return tag("div.tile", tag("strong", value), tag("span", label))

    for name, metric in metrics.headline(found, most=3):
        label = f"{name} (evaluation)" if metric.evaluation else name
        yield tile(label, wording.number(metrics.last(metric.evaluation or metric.training)))
    yield tile("round" if len(records) == 1 else "rounds", f"{len(records):,}")
    clients = round(sum(record["clients"] for record in records) / len(records))
    yield tile("clients a round", f"{clients:,}")
    yield tile("in all", wording.duration(sum(record["seconds"] for record in records)))
    if privacy := records[-1].get("privacy"):
        yield tile("epsilon", metrics.epsilon_text(privacy))


def _metrics_section(
    plotter: plots.Plotter, records: Records, found: Sequence[metrics.Metric]
) -> Html:
    charts = []
    label = "training" if any(metric.evaluation for metric in found) else "last"
    for metric in found[:_MAX_PLOTS]:
        lines = [(label, "blue", metric.training), ("evaluation", "orange", metric.evaluation)]
        charts.append(_chart(plotter, metric.path, lines))
    arrays = list(_arrays(records[-1]))
    for path, values in arrays[: _MAX_PLOTS - len(charts)]:
        plot = plotter.draw([("blue", values)], x_label="index")
        note = f"{wording.count(len(values), 'value')} of round {records[-1]['round']:,}"
        charts.append(tag("figure", _caption(path), plot, tag("p.note", note)))

    notes = []
    if not charts:
        notes.append("The rounds' output holds no numbers to plot.")
    if (left_out := len(found) + len(arrays) - len(charts)) > 0:
        notes.append(f"{left_out:,} more are not plotted. Their last values are at the bottom.")
    if any(plots.is_binned(metric.training) for metric in found):
        notes.append("A line is the mean of neighbouring rounds, and its band is their range.")
    return _section("Metrics", *(tag("p.note", note) for note in notes), tag("div.charts", *charts))


def _arrays(record: metrics.Record) -> Iterator[tuple[metrics.Path, metrics.Curve]]:
    """The round's arrays of numbers, flattened."""
    for path, leaf in metrics.leaves(record.get("output")):
        if isinstance(leaf, list):
            values = [metrics.to_number(value) for value in np.array(leaf, dtype=object).flat]
            curve = {index: value for index, value in enumerate(values) if value is not None}
            if curve and len(curve) == len(values):
                yield path, curve


def _clients_section(plotter: plots.Plotter, records: Records, rejected: metrics.Curve) -> Html:
    def curve(field: str) -> metrics.Curve:
        return {record["round"]: record.get(field, 0) for record in records}

    failed = curve("failed_clients")
    lost = [("rejected", "orange", rejected), ("failed", "red", failed)]
    totals = [(f"{label} in all", colour, sum(c.values())) for label, colour, c in lost if c]
    charts = tag(
        "div.charts",
        _chart(plotter, ("Seconds per round",), [("last", "blue", curve("seconds"))]),
        _chart(plotter, ("Clients per round",), [("last", "blue", curve("clients"))]),
        _chart(plotter, ("Rejected and failed clients",), lost, _legend(totals)),
    )
    failures = [
        _failures(records, "", "Failures"),
        _failures(records, "eval_", "Failed evaluations"),
    ]
    return _section("Time and clients", charts, *failures)


def _failures(records: Records, prefix: str, heading: str) -> Html:
    rows = [
        (f"{record['round']:,}", failure["client"], wording.shortened(failure["cause"], _WIDEST))
        for record in records
        for failure in record.get(f"{prefix}failures", ())
    ][-_MAX_FAILURES:]
    if not rows:
        return Html()
    total = sum(record.get(f"{prefix}failed_clients", 0) for record in records)
    note = tag("p.note", f"{heading}, newest last: {len(rows)} of {total:,}.")
    return markup.join([note, markup.table(("Round", "Client", "Cause"), rows)])


def _privacy_section(plotter: plots.Plotter, records: Records) -> Html:
    privacy = records[-1].get("privacy")
    if not privacy:
        note = "No epsilon is accounted: the program declares no differential privacy."
        return _section("Privacy spent", tag("p.note", note))
    facts = {
        "Epsilon": metrics.epsilon_text(privacy),
        "Delta": str(privacy.get("delta") or "unknown"),
        "Sampling": str(privacy.get("sampling") or "unknown"),
        "Released without noise": "; ".join(privacy.get("not_private", ())) or "nothing",
    }
    terms = [markup.join([tag("dt", term), tag("dd", fact)]) for term, fact in facts.items()]
    spent = metrics.curves(records, "privacy").get(("epsilon",))
    chart = _chart(plotter, ("Epsilon",), [("last", "blue", spent)]) if spent else ""
    return _section("Privacy spent", tag("div.charts", chart, tag("dl", *terms)))


def _last_output(record: metrics.Record) -> Html:
    found = list(metrics.leaves({key: record.get(key) for key in ("output", "eval")}))
    rows = [
        (metrics.name(path), wording.shortened(json.dumps(leaf, ensure_ascii=False), _WIDEST))
        for path, leaf in found[:_MAX_ROWS]
    ]
    if len(found) > len(rows):
        rows.append(("...", f"{len(found) - len(rows):,} more are in metrics.jsonl"))
    if not rows:
        return Html()
    return _section(f"Output of round {record['round']:,}", markup.table(("Name", "Value"), rows))


def _chart(
    plotter: plots.Plotter, path: metrics.Path, lines: Sequence[Line], legend: Html | None = None
) -> Html:
    lines = [(label, colour, curve) for label, colour, curve in lines if curve]
    newest = [(label, colour, metrics.last(curve)) for label, colour, curve in lines]
    plot = plotter.draw([(colour, curve) for _, colour, curve in lines])
    gaps = {x for _, _, curve in lines for x, y in curve.items() if not math.isfinite(y)}
    warning = ""
    if gaps:
        text = f"Not finite in {wording.count(len(gaps), 'round')}, first in round {min(gaps):,}"
        warning = tag("p.note.warning", text)
    return tag("figure", _caption(path), legend or _legend(newest), plot, warning)


def _caption(path: metrics.Path) -> Html:
    """The last name stands out. An index keeps the name before it."""
    split = len(path) - 1
    while split > 0 and path[split].isdigit():
        split -= 1
    return tag("figcaption", metrics.name(path[split:]), " ", tag("small", "/".join(path[:split])))


def _legend(entries: Sequence[tuple[str, str, float]]) -> Html:
    keys = [
        tag(f"span.key.{colour}", f"{label} ", tag("b", wording.number(value)))
        for label, colour, value in entries
    ]
    return tag("p.legend", *keys)


def _section(heading: str, *parts: str) -> Html:
    return tag("section", tag("h2", heading), *parts)
