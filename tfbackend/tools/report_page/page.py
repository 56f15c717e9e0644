"""Lays out one run as a page: the user's metrics first, and bookkeeping last."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from tfbackend.runs.experiment import training
from tfbackend.tools import metrics, wording
from tfbackend.tools.report_page import charts, markup, plots
from tfbackend.tools.report_page.markup import Html, section, tag

_MAX_TILES = 6
_MAX_ROWS = 1000
_MAX_FAILURES = 50
_WIDEST = 600
_REJECTED = "rejected_clients"

Records = Sequence[metrics.Record]
Chart = Callable[..., Html]  # `charts.by_round`, with this page's plotter and marks.


def render(
    title: str,
    records: Records,
    diagram: Html,
    about: Mapping[str, str] | None = None,
    data_changes: Sequence[int] = (),
    across_clients: Sequence[Html] = (),
) -> str:
    """The whole page. `about` has the run's labelled facts, and `data_changes` are rounds."""
    facts = section("The run", markup.facts(about or {}))
    stages = section("Stages of a round", diagram)
    if not records:
        note = tag("p.note", "No round has been committed yet.")
        return markup.document("tfbackend run", title, note, *across_clients, facts, stages)

    plotter = plots.Plotter()
    chart = functools.partial(charts.by_round, plotter, marks=data_changes)
    found = metrics.collect(records)
    rejected = [metric for metric in found if metric.path[-1:] == (_REJECTED,) and metric.training]
    own, books = metrics.split([metric for metric in found if metric.path[-1:] != (_REJECTED,)])
    arrays = list(_arrays(plotter, records))
    notes = ["A dotted line marks a change of data."] if data_changes else []
    return markup.document(
        "tfbackend run",
        title,
        tag("div.tiles", *_tiles(records, own)),
        _idle_warning(records),
        _metrics_section("Metrics", chart, own, arrays, notes)
        if own or arrays or not books
        else "",
        *across_clients,
        facts,
        _privacy_section(chart, records),
        _clients_section(chart, records, rejected[0].training if rejected else {}),
        _metrics_section("Bookkeeping", chart, books, [], []) if books else "",
        stages,
        _last_output(records[-1]),
    )


def _idle_warning(records: Records) -> Html:
    idle = [(r["round"], reason) for r in records if (reason := training.why_none(r)) is not None]
    if not idle:
        return Html()
    rounds, (number, reason) = wording.count(len(idle), "round"), idle[-1]
    return tag("p.warning", f"No client trained in {rounds}. In round {number:,}, {reason}.")


def _tiles(records: Records, found: Sequence[metrics.Metric]) -> Iterator[Html]:
    def tile(label: str, value: str) -> Html:
        return tag("div.tile", tag("strong", value), tag("span", label))

    for name, metric in metrics.headline(found, _MAX_TILES):
        label = f"{name} (evaluation)" if metric.evaluation else name
        curve = metric.evaluation or metric.training
        yield tile(label, metrics.last_text(curve, records[-1]["round"]))
    yield tile("round" if len(records) == 1 else "rounds", f"{len(records):,}")
    clients = round(sum(record["clients"] for record in records) / len(records))
    yield tile("clients a round", f"{clients:,}")
    yield tile("in all", wording.duration(sum(record["seconds"] for record in records)))
    if privacy := records[-1].get("privacy"):
        yield tile("epsilon", metrics.epsilon_text(privacy))


def _metrics_section(
    heading: str,
    chart: Chart,
    found: Sequence[metrics.Metric],
    arrays: Sequence[Html],
    notes: Sequence[str],
) -> Html:
    figures = []
    label = "training" if any(metric.evaluation for metric in found) else "last"
    for metric in found[: charts.MAX_PLOTS]:
        lines = [(label, "blue", metric.training), ("evaluation", "orange", metric.evaluation)]
        figures.append(chart(charts.caption(metric.path), lines))

    notes = list(notes)
    if not (figures or arrays):
        notes.append("The rounds' output holds no numbers to plot.")
    if (left_out := len(found) - len(figures)) > 0:
        notes.append(f"{left_out:,} more are not plotted. Their last values are at the bottom.")
    if any(plots.is_binned(metric.training) for metric in found):
        notes.append(charts.BINNED_NOTE)
    paragraphs = (tag("p.note", note) for note in notes)
    return section(heading, *paragraphs, tag("div.charts", *figures, *arrays))


def _arrays(plotter: plots.Plotter, records: Records) -> Iterator[Html]:
    found = metrics.arrays(records)
    for array in found[: charts.MAX_PLOTS]:
        line = ("", "orange" if array.is_evaluation else "blue", array.values)
        note = f"{wording.count(len(array.values), 'value')} of round {array.round:,}"
        yield charts.by_index(
            plotter, charts.caption(array.path, array.is_evaluation), [line], note
        )
    if (left_out := len(found) - charts.MAX_PLOTS) > 0:
        yield tag("p.note", f"Not plotted: {wording.count(left_out, 'more array')}.")


def _clients_section(chart: Chart, records: Records, rejected: metrics.Curve) -> Html:
    def curve(field: str) -> metrics.Curve:
        return {record["round"]: record.get(field, 0) for record in records}

    failed = curve("failed_clients")
    lost = [("rejected", "orange", rejected), ("failed", "red", failed)]
    totals = [(f"{label} in all", colour, sum(c.values())) for label, colour, c in lost if c]
    figures = tag(
        "div.charts",
        chart(charts.caption(("Seconds per round",)), [("last", "blue", curve("seconds"))]),
        chart(charts.caption(("Clients per round",)), [("last", "blue", curve("clients"))]),
        chart(charts.caption(("Rejected and failed clients",)), lost, charts.legend(totals)),
    )
    failures = [
        _failures(records, "", "Failures"),
        _failures(records, "eval_", "Failed evaluations"),
    ]
    return section("Time and clients", figures, *failures)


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


def _privacy_section(chart: Chart, records: Records) -> Html:
    privacy = records[-1].get("privacy")
    if not privacy:
        note = "No epsilon is accounted: the program adds no privacy noise."
        return section("Privacy spent", tag("p.note", note))
    facts = {
        "Epsilon": metrics.epsilon_text(privacy),
        "Delta": str(privacy.get("delta") or "unknown"),
        "Sampling": str(privacy.get("sampling") or "unknown"),
        "Released without noise": "; ".join(privacy.get("not_private", ())) or "nothing",
    }
    terms = [markup.join([tag("dt", term), tag("dd", fact)]) for term, fact in facts.items()]
    spent = metrics.curves(records, "privacy").get(("epsilon",))
    figure = chart(charts.caption(("Epsilon",)), [("last", "blue", spent)]) if spent else ""
    return section("Privacy spent", tag("div.charts", figure, tag("dl", *terms)))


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
    return section(f"Output of round {record['round']:,}", markup.table(("Name", "Value"), rows))
