"""What a run shows in the terminal: its progress on stderr, and a closing summary on stdout."""

from __future__ import annotations

import json
import math
import shlex
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from tfbackend import errors, storage
from tfbackend.runs.experiment import training
from tfbackend.tools import metrics, report, wording

if TYPE_CHECKING:
    from tfbackend.runs.reader import Run

_MAX_PLAIN_LINES = 100
_LONGEST_SILENCE_SECONDS = 10
_MAX_FIGURES_ON_THE_BAR = 4
_MAX_FIGURES_ON_A_LINE = 8
_MAX_SUMMARY_ROWS = 20
_WIDEST_VALUE = 72
_BAR = "round {n_fmt}/{total_fmt} |{bar}| {remaining} left{postfix}"


class Progress:
    """A bar on a terminal and plain lines elsewhere, with the main metrics and the time left.

    Args:
        total: The number of the last round.
        done: How many rounds were committed before this launch.
    """

    def __init__(self, total: int, done: int = 0) -> None:
        self._total = total
        self._done = done
        self._bar: Any = None
        self._evaluated: list[metrics.Record] = []
        self._first: tuple[int, float] | None = None
        self._last_line_time = -math.inf

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and self._done < self._total:
            import tqdm

            self._bar = tqdm.tqdm(
                total=self._total,
                initial=self._done,
                bar_format=_BAR,
                dynamic_ncols=True,
                mininterval=0,
            )
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self, record: metrics.Record) -> None:
        """Shows a committed round."""
        if self._bar is None:
            self._print_line(record)
            return
        if "eval" in record:  # The bar keeps the newest evaluation until there is another.
            self._evaluated = [record]
        figures = _figures([*self._evaluated, record], _MAX_FIGURES_ON_THE_BAR)
        self._bar.set_postfix_str(", ".join(figures), refresh=False)
        if self._bar.n == self._done:  # The first round also compiles: it does not set the pace.
            self._bar.initial = self._bar.last_print_n = self._bar.n = record["round"]
            self._bar.unpause()
            self._bar.refresh()
        else:
            self._bar.update(record["round"] - self._bar.n)

    def _print_line(self, record: metrics.Record) -> None:
        number, now = record["round"], time.monotonic()
        self._first = self._first or (number, now)
        is_due = (
            number % math.ceil(self._total / _MAX_PLAIN_LINES) == 0
            or now - self._last_line_time > _LONGEST_SILENCE_SECONDS
        )
        if not (is_due or number == self._total or "eval" in record):
            return
        self._last_line_time = now
        parts = [wording.count(record["clients"], "client")]
        parts += _figures([record], _MAX_FIGURES_ON_A_LINE)
        first_number, first_time = self._first
        if first_number < number < self._total:  # The first round also compiles: leave it out.
            pace = (now - first_time) / (number - first_number)
            parts.append(f"{wording.duration(pace * (self._total - number))} left")
        print(f"round {number}/{self._total}: {', '.join(parts)}", file=sys.stderr, flush=True)


def print_summary(run: Run, has_model: bool) -> None:
    """Prints how a run ended, and the command to try next."""
    records = run.records
    seconds = wording.duration(sum(record["seconds"] for record in records))
    folder = wording.harmless(run.path)
    print(f"{wording.count(len(records), 'round')} in {seconds}, saved in {folder}")
    rows = _summary_rows(records) if records else []
    rows += _privacy_rows(run.privacy)
    rows += _best_round_rows(run)
    width = max((len(label) for label, _ in rows), default=0)
    for label, value in rows:
        print(f"  {label:<{width}}  {value}")

    path = shlex.quote(folder)
    print(f"Report: {storage.join(folder, report.FILE)}")
    if has_model:
        print(f"Next: tfbackend export {path} --out saved_model")
    else:
        print(f"Next: tfbackend describe {path}")


def _best_round_rows(run: Run) -> list[tuple[str, str]]:
    try:
        best = run.best()
    except errors.InputError:  # Not every run has a held-out loss.
        return []
    return [("best round", f"{best.number}, with {wording.printable(best.reason)}")]


def _figures(records: Sequence[metrics.Record], most: int) -> list[str]:
    """The main metrics' newest values, each with its name."""
    figures = []
    found = metrics.collect(records)
    if training.why_none(records[-1]) is not None:
        figures.append("no client trained")
        found, _ = metrics.split(found)
    for name, metric in metrics.headline(found, most):
        values = [wording.number(metrics.last(metric.training))] if metric.training else []
        if metric.evaluation:
            values.append(f"(eval {wording.number(metrics.last(metric.evaluation))})")
        figures.append(" ".join([wording.printable(name), *values]))
    if rejected := training.rejected_clients(records[-1]):
        figures.append(f"{rejected} rejected")
    if failed := records[-1].get("failed_clients"):
        figures.append(f"{failed} failed")
    if privacy := records[-1].get("privacy"):
        figures.append(f"epsilon {metrics.epsilon_text(privacy)}")
    return figures


def _summary_rows(records: Sequence[metrics.Record]) -> list[tuple[str, str]]:
    rows = []
    newest = records[-1]
    evaluated = [record for record in records if "eval" in record][-1:]
    found = metrics.collect([*evaluated, newest])
    idle = [reason for reason in map(training.why_none, records) if reason is not None]
    own, _ = metrics.split(found)
    shown = own if own or idle else found
    for name, metric in metrics.named(shown[:_MAX_SUMMARY_ROWS]):
        for prefix, curve in (("", metric.training), ("eval ", metric.evaluation)):
            if curve:
                rows.append(
                    (prefix + wording.printable(name), metrics.last_text(curve, newest["round"]))
                )
    if len(shown) > _MAX_SUMMARY_ROWS:
        rows.append(("...", f"{len(shown) - _MAX_SUMMARY_ROWS:,} more are in the report"))
    if not found and (others := list(metrics.leaves(newest.get("output")))):
        for path, leaf in others[:_MAX_SUMMARY_ROWS]:
            text = wording.shortened(json.dumps(leaf, ensure_ascii=False), _WIDEST_VALUE)
            rows.append((wording.printable(metrics.name(path)), wording.printable(text)))
    if idle:
        last = ", the last among them" * (training.why_none(newest) is not None)
        rows.append(
            ("no client trained", f"in {wording.count(len(idle), 'round')}{last}: {idle[-1]}")
        )
    if rejected := sum(map(training.rejected_clients, records)):
        rows.append(("rejected clients", f"{rejected:,}"))
    if failed := sum(record.get("failed_clients", 0) for record in records):
        rows.append(("failed clients", f"{failed:,}"))
    return rows


def _privacy_rows(privacy: metrics.Record | None) -> list[tuple[str, str]]:
    rows = []
    if privacy:
        rows.append(("epsilon", metrics.privacy_text(privacy)))
        if leaks := privacy.get("leaks", ()):
            rows.append(("because", wording.printable("; ".join(leaks))))
        if released := [each for each in privacy.get("not_private", ()) if each not in leaks]:
            rows.append(("not private", wording.printable("; ".join(released))))
    return rows
