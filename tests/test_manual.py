"""The manual's links resolve, and its examples are ones that the twin takes."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from benchmarks.wiring import FORMATS, fat_tree
from tests.needs import ROOT
from twin.cli.app import app
from twin.importers.placement.maps import NameMap
from twin.scenario import load
from twin.study.search import read_space

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    ]


@pytest.mark.parametrize("text", blocks("yaml"))
def test_yaml_examples_load(text, tmp_path):
    path = tmp_path / "example.yaml"
    path.write_text(text, encoding="utf-8")
    for name, kind in (("ibnetdiscover.out", "ibnetdiscover"), ("topology.conf", "slurm")):
        (tmp_path / name).write_text("".join(FORMATS[kind](fat_tree(64, down=8, rails=4))))
    if text.startswith("fabrics:"):
        assert read_space(path).size > 1
    elif "{n}" in text and "fabric:" not in text:
        names = NameMap()
        names.read(path)
        assert names.find(["pl1-leaf3"]) is not None
    else:
        assert load(path).fabric.gpus > 1


@pytest.mark.parametrize("text", blocks("sh"))
def test_shell_examples_use_commands_and_flags_that_exist(text):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^\s*twin (\w.*)", text.replace("\\\n", ""), re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        known = {flag for option in commands[name].params for flag in option.opts}
        assert {word for word in words if word.startswith("-")} <= known | {"--help"}


def test_the_readme_lists_every_page():
    listed = re.findall(r"\| \[.*?]\(docs/(.*?)\)", README.read_text("utf-8"))
    assert sorted(listed) == [page.name for page in PAGES[1:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [each for each in targets if not Path(page.parent, each).exists()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_lead_to_headings():
    broken = [
        (page.name, file, anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text("utf-8"))
        if anchor not in anchors(page.parent / file if file else page)
    ]
    assert broken == []
