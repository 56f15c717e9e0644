import os
import pathlib
import re
import subprocess
import sys

import pytest

from tests import doc_pages, processes
from tfbackend.tools import main

RUNNABLE = [page for page in doc_pages.PAGES if any(b.is_run for b in doc_pages.blocks(page))]
README = doc_pages.ROOT / "README.md"
PATH = os.pathsep.join([str(pathlib.Path(sys.executable).parent), os.environ["PATH"]])


def page_name(page):
    return page.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in RUNNABLE if page != README], ids=page_name)
def test_the_blocks_of_a_page_run(page, tmp_path):
    processes.run_forked(["-m", "tests.doc_pages", page], tmp_path, PATH=PATH)


@pytest.mark.slow
def test_a_block_that_raises_fails_its_page_and_shows_where(tmp_path):
    (page := tmp_path / "page.md").write_text("```python\nimport tfbackend\n1 / 0\n```\n")
    with pytest.raises(AssertionError, match=r'(?s)page\.md", line 3.*ZeroDivisionError'):
        processes.run_forked(["-m", "tests.doc_pages", page], tmp_path)


@pytest.mark.slow
def test_the_blocks_of_the_readme_run_in_a_fresh_interpreter(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "tests.doc_pages", README],
        cwd=tmp_path,
        env={**os.environ, "PATH": PATH, "PYTHONPATH": str(doc_pages.ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-6000:]


def test_every_command_line_in_the_manual_parses():
    shell = [
        b.code for page in doc_pages.PAGES for b in doc_pages.blocks(page) if b.language == "sh"
    ]
    parsed = [
        main.command_parser(name).parse(rest)
        for name, *rest in doc_pages.command_lines("".join(shell))
    ]
    assert len(parsed) > len(main.COMMANDS)


@pytest.mark.parametrize("command", main.COMMANDS)
def test_help_has_an_example_that_parses(command):
    parser = main.command_parser(command)
    examples = [rest for name, *rest in doc_pages.command_lines(parser.epilog) if name == command]
    assert [parser.parse(example) for example in examples]


@pytest.mark.parametrize("command", main.COMMANDS)
def test_the_commands_page_has_every_flag(command):
    page = (doc_pages.ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    documented = set(re.findall(r"--\w+", page)) | {"-h"}
    assert f"## {command}\n" in page
    assert set(main.command_parser(command).flags) - documented == set()


@pytest.mark.parametrize("page", doc_pages.PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme, *pages = doc_pages.PAGES
    text = readme.read_text(encoding="utf-8")
    assert [page.name for page in pages if f"(docs/{page.name})" not in text] == []
