"""Parses a command's flags in absl's style: `--flag=value`, `--noflag`, and no abbreviations."""

from __future__ import annotations

import argparse
import difflib
import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from tfbackend import errors
from tfbackend.beam_pipelines import runners

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
_FLAG = re.compile(r"-[^\d.]")

_LOGGER = logging.getLogger(__name__)


def positive_int(text: str) -> int:
    """The type of a flag that counts from 1."""
    return _whole_number(text, minimum=1)


def non_negative_int(text: str) -> int:
    """The type of a flag that counts from 0."""
    return _whole_number(text, minimum=0)


def fraction(text: str) -> float:
    """The type of a flag that lies between 0 and 1, both included."""
    try:
        if 0 <= (value := float(text)) <= 1:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, but got {text!r}")


def _whole_number(text: str, minimum: int) -> int:
    try:
        if (value := int(text)) >= minimum:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(
        f"expected a whole number of {minimum} or more, but got {text!r}"
    )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a space before it, that suggests the nearest choice; or nothing."""
    choices = sorted(choices)
    nearest = difflib.get_close_matches(word, choices, n=1, cutoff=0.7) or [
        choice for choice in choices if choice.startswith(word)
    ]
    return f" Did you mean {nearest[0]}?" if nearest else ""


class Parser(argparse.ArgumentParser):
    """One command's parser. It raises `InputError` where argparse would exit.

    Args:
        prog: The command as the user types it.
        description: The text at the top of `--help`.
        epilog: The text at its end.
        beam_options: Whether Beam's own flags are accepted beside the declared ones.
    """

    def __init__(
        self, prog: str, description: str = "", epilog: str = "", beam_options: bool = False
    ) -> None:
        super().__init__(
            prog=prog,
            description=description,
            epilog=epilog,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self._beam_options = beam_options
        self._given: dict[str, str] = {}

    @property
    def flags(self) -> dict[str, argparse.Action]:
        """The declared flags, by each of their spellings."""
        return self._option_string_actions

    def error(self, message: str) -> NoReturn:
        message = message[0].upper() + message[1:].rstrip(".")
        self._refuse(f"{message}.")

    def parse(self, argv: Sequence[str]) -> argparse.Namespace:
        """Returns the flags' values, with everything meant for Beam in `runner_args`."""
        words, unchecked = _split_at_dashes(list(argv))
        if "--help" in words or "-h" in words:
            self.print_help()
            self.exit()
        runners.refuse_storage_flags(argv)
        if unchecked and not self._beam_options:
            self._refuse("This command starts no runner, so nothing may follow `--`.")

        self._given = {}
        own: list[str] = []
        for_beam: list[str] = []
        switches: dict[str, bool] = {}
        has_positional, spare = False, None
        while words:
            word = words.pop(0)
            name = word.partition("=")[0]
            if switch := self._read_switch(word):
                switches.update(switch)
            elif name in self.flags:
                values = self._take_values(self.flags[name], word, words)
                own += [f"{name}={value}" for value in values] or [word]
                spare = len(own) - 1 if len(values) > 1 else spare
            elif name.startswith("--"):
                for_beam += self._take_beam_flag(word, words)
            else:
                own.append(word)
                has_positional = True
        if spare is not None and not has_positional:  # As in `--data events.csv package`.
            own[spare] = own[spare].partition("=")[2]

        args = self.parse_intermixed_args(own)
        vars(args).update(switches, runner_args=for_beam + unchecked)
        return args

    def _take_values(self, action: argparse.Action, word: str, rest: list[str]) -> list[str]:
        """A declared flag's values, of which those that follow it are taken off `rest`."""
        name, equals, value = word.partition("=")
        values = [value] if equals else []
        while rest and not _FLAG.match(rest[0]) and (action.nargs == "+" or not values):
            values.append(rest.pop(0))
        if values:
            self._check_repeat(action, name, values[0])
        return values

    def _check_repeat(self, action: argparse.Action, name: str, value: str) -> None:
        """A later value overrides, as scripts expect. It is not shown, as it may be a secret."""
        earlier, self._given[action.dest] = self._given.get(action.dest, value), value
        if earlier != value and isinstance(action, argparse._StoreAction):
            _LOGGER.warning("%s is given twice, and takes one value. The later is used.", name)

    def _read_switch(self, word: str) -> dict[str, bool]:
        """The setting that `--flag`, `--noflag` or `--flag=false` makes, if `word` is one."""
        name, equals, value = word.partition("=")
        negated = name not in self.flags and name.startswith("--no") and not equals
        action = self.flags.get("--" + name.removeprefix("--no") if negated else name)
        if action is None or action.nargs != 0 or action.const is not True:
            return {}
        if not equals:
            return {action.dest: not negated}
        if value.lower() not in _BOOLEANS:
            self._refuse(f"{name} is true or false, not {value!r}.")
        return {action.dest: _BOOLEANS[value.lower()]}

    def _take_beam_flag(self, word: str, rest: list[str]) -> list[str]:
        """Checks an undeclared flag against Beam's, and takes its value off `rest`."""
        name, equals, value = word.partition("=")
        beam = _BeamParser(self.prog) if self._beam_options else None
        if beam is None or name not in beam.flags:
            hint = did_you_mean(name, self.flags)
            if beam is not None:
                hint = hint or did_you_mean(name, beam.flags)
                hint = hint or " To hand it to the runner unchecked, put it after `--`."
            self._refuse(f"Unknown flag {name}.{hint}")
        taken = [word]
        if not equals and beam.flags[name].nargs != 0 and rest and not rest[0].startswith("--"):
            taken.append(rest.pop(0))
        beam.parse_args(taken)
        if equals or len(taken) > 1:
            self._check_repeat(beam.flags[name], name, value if equals else taken[1])
        return taken

    def _refuse(self, message: str) -> NoReturn:
        raise errors.InputError(f"{message}\nSee `{self.prog} --help`.")


class _BeamParser(Parser):
    """Knows every flag of the installed Beam. Importing Beam takes seconds, so it comes late."""

    def __init__(self, prog: str) -> None:
        from apache_beam.options import pipeline_options

        super().__init__(prog)
        groups: list[Any] = pipeline_options.PipelineOptions.__subclasses__()
        for group in groups:
            if group.__module__ == pipeline_options.__name__:
                group._add_argparse_args(self)


def _split_at_dashes(words: list[str]) -> tuple[list[str], list[str]]:
    if "--" not in words:
        return words, []
    position = words.index("--")
    return words[:position], words[position + 1 :]
