"""Each link in the manual leads to a file, and to a heading if it names one."""

import re

import pytest

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([\w./-]*)#?([\w-]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert [page for page in others if f"({page.relative_to(ROOT)})" not in prose(readme)] == []


def test_the_pages_that_the_source_names_exist():
    pages = {page.name: page for page in PAGES}
    sources = [file.read_text("utf-8") for file in ROOT.glob("fuser_mlir/**/*.py")]
    named = set(re.findall(r"([\w-]+\.md)\b#?([\w-]*)", "\n".join(sources)))
    assert named
    for name, anchor in named:
        assert name in pages and (not anchor or anchor in anchors(pages[name])), f"{name}#{anchor}"
