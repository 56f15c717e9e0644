"""Reads a page of the manual, and runs its blocks: `python -m tests.doc_pages PAGE`.

Python blocks run in order, in one namespace, in the current folder. A comment on the line before a
block changes that: `<!-- not run -->` leaves it out, `<!-- file: NAME -->` saves it as a file, and
`<!-- run -->` runs a shell block.
"""

import dataclasses
import pathlib
import re
import shlex
import subprocess
import sys
import textwrap
import types

ROOT = pathlib.Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"(?:^ *<!-- (?P<comment>[^\n]*) -->\n+)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclasses.dataclass(frozen=True)
class Block:
    language: str
    comment: str
    code: str
    line: int

    @property
    def is_run(self):
        return self.comment == "run" or (self.language == "python" and not self.comment)


def blocks(page):
    text = page.read_text(encoding="utf-8")
    return [
        Block(
            match["language"],
            match["comment"] or "",
            textwrap.dedent(match["code"]),
            line=text.count("\n", 0, match.start("code")),
        )
        for match in _BLOCK.finditer(text)
    ]


def command_lines(text):
    """The words after `tfbackend` on each line that calls one of its commands."""
    text = text.replace("\\\n", " ")
    for name, value in re.findall(r'^(\w+)="(.*)"$', text, re.MULTILINE):
        text = text.replace(f" ${name}", f" {value}")
    lines = re.findall(r"^[ $]*tfbackend ([a-z]+ .*)$", text, re.MULTILINE)
    return [shlex.split(re.split(r" [|&>]", line)[0], comments=True) for line in lines]


def run(page):
    module = sys.modules["manual"] = types.ModuleType("manual")
    sys.path.insert(0, "")
    for block in blocks(page):
        if block.comment.startswith("file: "):
            pathlib.Path(block.comment.removeprefix("file: ")).write_text(block.code, "utf-8")
        elif block.is_run and block.language == "python":
            # With the page's own line numbers, tracebacks and AutoGraph find the source.
            source = "\n" * block.line + block.code
            exec(compile(source, page, "exec"), vars(module))
        elif block.is_run:
            subprocess.run(["bash", "-euo", "pipefail", "-c", block.code], check=True)


if __name__ == "__main__":
    run(pathlib.Path(sys.argv[1]).resolve())
