"""Every link in the manual, and every page that the source names, leads somewhere."""

import re

from support.projects import REPOSITORY

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")]
SOURCE = ("src", "flows", "sandbox", "harness", "modules", "deploy", "benchmarks")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def anchors(page):
    """Its headings, as GitHub spells them in an address."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_the_manuals_links_resolve():
    links = [
        (link, page)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    ]
    assert links
    assert [(link, page) for link, page in links if not resolves(link, page)] == []


def test_the_pages_that_the_source_names_exist():
    files = [file for name in SOURCE for file in (REPOSITORY / name).rglob("*") if file.is_file()]
    named = {
        link.decode()
        for file in files
        if file.suffix != ".pyc"
        for link in re.findall(rb"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", file.read_bytes())
    }
    assert named
    assert [link for link in named if not resolves(link, REPOSITORY / "README.md")] == []
