"""The manual names every option and patch, and its links lead somewhere."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from easyr1_ext.options import GrpoOptions
from hyrea_plugins import cli
from hyrea_plugins.cold_start.curriculum import ColdStartOptions
from hyrea_plugins.patches import PATCHES

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def unnamed(names, *pages):
    text = "".join(PAGES[ROOT / "docs" / f"{page}.md"] for page in pages)
    return [name for name in names if f"`{name}" not in text]


@pytest.mark.parametrize(("kind", "page"), [(ColdStartOptions, "cold-start"), (GrpoOptions, "grpo")])
def test_each_recipe_option_is_explained(kind, page):
    assert unnamed([field.name for field in fields(kind)], page) == []


@pytest.mark.parametrize("command", ["demo", "score", "eval", "report", "inspect"])
def test_each_commands_options_are_explained(command, capsys):
    with pytest.raises(SystemExit):
        cli.main([command, "--help"])
    options = set(re.findall(r"--[a-z][a-z-]*[a-z]", capsys.readouterr().out)) - {"--help"}
    assert options
    assert unnamed(options, "install", "cold-start", "evaluation") == []


def test_the_patch_table_is_whole():
    assert unnamed([f"{patch.symbol}`" for patch in PATCHES], "architecture") == []


def test_links_and_scripts_exist():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", text):
            headings = re.findall(r"^#+ (.*)", PAGES[page.parent / file if file else page], re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
        for path in re.findall(r"\b(?:benchmarks|examples|tests)/\w+\.\w+", text):
            assert (ROOT / path).exists()
