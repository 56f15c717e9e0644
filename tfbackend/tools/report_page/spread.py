"""The spread of an evaluation across clients, as tables for the page and for the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tfbackend import storage
from tfbackend.runs.directory import RunFolder
from tfbackend.runs.spread import files
from tfbackend.runs.spread.summary import QUANTILES, Spread
from tfbackend.tools import metrics, wording
from tfbackend.tools.report_page import markup
from tfbackend.tools.report_page.markup import Html, tag

if TYPE_CHECKING:
    from tfbackend.runs.reader import Run

_MAX_METRICS = 60
_MAX_METRICS_BESIDE_A_CLIENT = 5
_WIDEST_NAME = 60


class Table(NamedTuple):
    """Cells as plain text, under a sentence."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def sections(run: Run) -> list[Html]:
    """The page's sections: for the run's newest evaluation, and for the last `evaluate`."""
    folder, found = RunFolder(storage.absolute(run.path)), []
    number = next((record["round"] for record in reversed(run.records) if "eval" in record), None)
    if number is not None and (spread := files.read_for_round(folder, number)):
        heading = f"Across the evaluation's clients, after round {number:,}"
        found.append(markup.section(heading, *map(_as_html, tables(spread))))
    if (result := files.read_evaluated(folder)) is not None:
        heading = f"The last tfbackend evaluate, of round {result['round']:,}"
        seen = result["trained_on_clients"]
        note = f"The model trained on {seen:,} of these clients." if seen else ""
        found.append(
            markup.section(
                heading,
                tag("p.note", f"On {subject(result)}. {note}"),
                *map(_as_html, [overall(result), *tables(result["spread"])]),
            )
        )
    return found


def subject(result: Mapping[str, Any]) -> str:
    """What was evaluated, such as "20 held-out clients (310 rows) of test.csv"."""
    size = wording.count(result["rows"], "row")
    if result["clients"] is not None:
        noun = "held-out client" if result["held_out"] else "client"
        size = f"{wording.count(result['clients'], noun)} ({size})"
    failed = f", less {result['failed_clients']:,} that failed" * bool(result["failed_clients"])
    return f"{size} of {wording.shortened(', '.join(result['data']), 200)}{failed}"


def overall(result: Mapping[str, Any]) -> Table:
    """The metrics over all clients."""
    values = {metrics.name(path): leaf for path, leaf in metrics.leaves(result["metrics"])}
    rows = [(name, _text(values[name])) for name in _ranked(values)]
    return Table(f"Over all examples{_cut(rows)}:", ("metric", "value"), rows[:_MAX_METRICS])


def tables(spread: Spread | None) -> list[Table]:
    """Each scalar metric's quantiles and its mean in the worst tenth; then the worst clients."""
    if spread is None or not spread["metrics"]:
        return []
    names, worst = _ranked(spread["metrics"]), spread["worst_tenth"]
    columns = {
        name: {m: spread["metrics"][m][name] for m in names} for name in [*QUANTILES, "mean"]
    }
    if worst:
        columns["worst tenth"] = worst["metrics"]
    if any(each["nan"] for each in spread["metrics"].values()):
        columns["NaNs"] = {name: spread["metrics"][name]["nan"] for name in names}
    rows = [[name, *(_text(column[name]) for column in columns.values())] for name in names]
    found = [Table(_caption(spread, _cut(rows)), ["metric", *columns], rows[:_MAX_METRICS])]
    if worst and worst["worst"]:
        shown = [name for name in names if name != "num_batches"][:_MAX_METRICS_BESIDE_A_CLIENT]
        rows = [
            [wording.shortened(each["client"], _WIDEST_NAME)]
            + [_text(each["metrics"][name]) for name in shown]
            for each in worst["worst"]
        ]
        found.append(Table(f"The worst clients by {worst['by']}:", ["client", *shown], rows))
    return found


def _caption(spread: Spread, cut: str) -> str:
    clients, worst = spread["clients"], spread["worst_tenth"]
    text = f"Across {wording.count(clients, 'client')} with examples{cut}"
    if spread["sampled"] < clients:
        text += f", from a random sample of {spread['sampled']:,}"
    if not worst:
        return f"{text}. No metric is a loss, so there is no worst tenth:"
    return (
        f"{text}. The worst tenth is the mean of the {worst['clients']:,} with the highest "
        f"{worst['by']}:"
    )


def _ranked(names: Mapping[str, Any]) -> list[str]:
    """Any loss first, and the counters last."""
    return sorted(names, key=lambda name: (name.startswith("num_"), "loss" not in name))


def _cut(rows: Sequence[Any]) -> str:
    return f" (the first {_MAX_METRICS} of {len(rows):,} metrics)" * (len(rows) > _MAX_METRICS)


def _text(leaf: Any) -> str:
    number = metrics.to_number(leaf)
    return wording.shortened(str(leaf), _WIDEST_NAME) if number is None else wording.number(number)


def _as_html(table: Table) -> Html:
    cells = tag("div.figures", markup.table(table.header, table.rows))
    return markup.join([tag("p.note", table.caption), cells])
