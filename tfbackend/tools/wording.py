"""Numbers, times and users' names as text for people."""

from __future__ import annotations

from tfbackend.plurals import count as count


def number(value: float) -> str:
    """A count in full, and anything else to four digits."""
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def duration(seconds: float) -> str:
    """A length of time, in the unit that suits it."""
    if seconds < 60:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def printable(text: str) -> str:
    """A user's text, such that it cannot move the cursor or forge a line."""
    return text if text.isprintable() else repr(text)


def harmless(text: str) -> str:
    """Whole lines of ours that quote a user's text, with whatever a terminal would obey escaped."""
    return "".join(c if c.isprintable() or c in "\n\t" else repr(c)[1:-1] for c in text)


def shortened(text: str, width: int) -> str:
    """The text, or its start and three dots."""
    return text if len(text) <= width else text[: width - 3] + "..."


def since(first_round: int | None) -> str:
    """Ends a heading whose facts do not hold for a run's earlier rounds."""
    return f", from round {first_round:,} on" if first_round and first_round > 1 else ""
