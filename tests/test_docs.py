"""The links and source paths in the manual lead somewhere."""

import re
from pathlib import Path

import pytest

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
