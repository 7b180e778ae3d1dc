"""Tests the links, the source paths and the examples of jobs in the manual."""

import re
from pathlib import Path

import pytest

from farm.workflows.plan import plan_job

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_exist(page):
    text, broken = page.read_text(), []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / path if path else page
        if not linked.exists() or (anchor and anchor not in anchors(linked)):
            broken.append(f"{path}#{anchor}")
    sources = re.findall(r"`((?:farm|tests|benchmarks|infra|jobs)/[\w/.-]+\.\w+)", text)
    assert broken + [each for each in sources if not (PROJECT / each).exists()] == []


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"^\| \[.+?\]\(docs/(.+?)\)", PAGES[0].read_text(), re.M))
    assert listed == {page.name for page in PAGES[1:]}


def job_examples():
    """Yield the examples in the manual that are whole jobs, and need no other file."""
    for page in PAGES:
        blocks = re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.M | re.S)
        for number, text in enumerate(blocks, 1):
            if "[[suite]]" in text and not re.search(r"\.py:|^include|^git ", text, re.M):
                yield pytest.param(text, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("text", list(job_examples()))
def test_each_example_of_a_job_can_be_planned(write_job, text):
    assert plan_job(write_job(text), kind="gpu")[1].entries
