"""Counts in messages, with the noun in the right number."""


def count(number: int, noun: str) -> str:
    """For instance "1 round" or "2 rounds"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
