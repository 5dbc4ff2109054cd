"""The manual names every option and wrapped symbol, and its links and paths lead somewhere."""

import re
from dataclasses import fields
from importlib import import_module
from pathlib import Path

import pytest

from easyr1_ext.options import GrpoOptions
from hyrea_plugins import cli
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.patches import FRAMEWORKS
from hyrea_plugins.patches.row import Patch

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def unnamed_in(text, names):
    """The names that do not stand whole at the start of some code span."""
    return [name for name in names if not re.search(rf"`{re.escape(name)}(?![\w.-])", text)]


def unnamed(names, *pages):
    return unnamed_in("".join(PAGES[ROOT / "docs" / f"{page}.md"] for page in pages), names)


def test_a_longer_name_does_not_stand_for_a_shorter_one():
    text = "`grader_seconds`, `--top-p 0.9`, `Trainer.save`, `selection: first`"
    assert unnamed_in(text, ["grader", "--top", "--top-p", "Trainer", "selection"]) == ["grader", "--top", "Trainer"]


@pytest.mark.parametrize(("options", "page"), [(ColdStartOptions, "cold-start"), (GrpoOptions, "grpo")])
def test_each_recipe_option_is_explained(options, page):
    assert unnamed([field.name for field in fields(options)], page) == []


@pytest.mark.parametrize("command", ["demo", "score", "eval", "report", "inspect"])
def test_each_commands_options_are_explained(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    options = set(re.findall(r"--[a-z][a-z-]*[a-z]", capsys.readouterr().out)) - {"--help"}
    assert options
    assert unnamed(options, "install", "cold-start", "evaluation") == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_each_table_and_wrapped_symbol_is_listed(framework):
    module = framework.replace("-", "_")
    rows = import_module(f"hyrea_plugins.patches.{module}").ROWS
    wrapped = [row.symbol for row in rows if isinstance(row, Patch)]
    assert unnamed([f"{module}.py", *wrapped], "architecture") == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_paths_exist(page):
    text = PAGES[page]
    for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", text):
        target = (page.parent / file).resolve() if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
    for module in re.findall(r"-m (benchmarks[\w.]*\w)", text):
        assert (ROOT / f"{module.replace('.', '/')}.py").exists()
    for path in re.findall(r"(?<![\w/])(?:benchmarks|examples|tests)/[\w/]+\.\w+", text):
        assert (ROOT / path).exists()
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", text):
        assert (ROOT / path).exists() or (ROOT / "hyrea_plugins" / path).exists() or path.startswith("scripts/")
