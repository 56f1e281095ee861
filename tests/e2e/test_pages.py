"""The report and the episode viewer in real Chromium: on a phone and a desk, light and dark."""

import json
import re
import subprocess

import pytest
from playwright.sync_api import expect

from papergraft.project import Project
from support.browser import browsing, on_each_screen, photograph
from support.projects import COMMAND
from support.reviewed import HINT, reviewed_sweep

pytestmark = pytest.mark.slow

# Of all the text in view: the smallest as drawn, and the least contrast with the page.
MEASURE = """() => {
    const light = colour => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map(c => ((c / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const paper = light(getComputedStyle(document.body).backgroundColor);
    const texts = [...document.body.querySelectorAll("*")].filter(each =>
        each.checkVisibility() && each.tagName != "style"
        && [...each.childNodes].some(node => node.nodeType == 3 && node.data.trim()));
    const drawn = texts.map(each => {
        const style = getComputedStyle(each), svg = each.closest("svg");
        const scale = svg ? svg.clientWidth / svg.viewBox.baseVal.width : 1;
        const ink = light(svg ? style.fill : style.color);
        return [parseFloat(style.fontSize) * scale, Math.max(ink / paper, paper / ink)];
    });
    return {
        size: Math.min(...drawn.map(each => each[0])),
        contrast: Math.min(...drawn.map(each => each[1])),
        overflow: document.documentElement.scrollWidth - innerWidth,
        dark: paper < 0.2,
    };
}"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    with reviewed_sweep(tmp_path_factory.mktemp("pages"), papers={"source": "catalogue"}) as found:
        yield found


def require_legible(page, name):
    for screen in on_each_screen(page):
        photograph(page, f"{name}-{screen}")
        found = page.evaluate(MEASURE)
        assert found["size"] >= 11 and found["contrast"] >= 4.5 and found["overflow"] <= 0, screen
        assert found["dark"] == screen.endswith("dark")
    assert not page.locator("img, script").count()


def test_the_report_leads_with_the_decision_and_shows_what_broke(swept):
    with browsing("file:") as page:
        page.goto(f"file://{swept[2]['html']}")
        headings = page.locator("dl").first.locator("dt").all_inner_texts()
        assert headings[:3] + headings[-1:] == ["What changes", "Gain", "Got worse", "Next"]
        expect(
            page.get_by_text(re.compile(r"held-out tasks, and [1-9]\d* of \d+ search"))
        ).to_be_in_viewport()
        require_legible(page, "report")
        page.get_by_role("link", name="Or see them below.").click()
        expect(page.locator("ins", has_text=HINT).first).to_be_visible()


def test_one_click_opens_a_task_that_got_worse_and_the_list_can_be_filtered(swept):
    command = [*COMMAND, "episodes", "--browser", "--json", "-C", swept[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            with browsing(url) as page:
                use_viewer(page, url, swept[0])
        finally:
            process.terminate()


def use_viewer(page, url, root):
    page.goto(url)
    require_legible(page, "episodes")
    page.get_by_role("link", name="Sweep 1, before and after").click()
    require_legible(page, "tasks")
    changes = page.locator("td:nth-child(2)").all_inner_texts()
    assert changes[0] == "broken" and "fixed" in changes
    first, second = page.get_by_role("cell").get_by_role("link").all_inner_texts()[:2]
    page.get_by_role("link", name=first).click()
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(second)
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("table.turns th")).to_have_text(["Champion", "Finalist"])
    expect(page.get_by_text("The first difference")).to_be_visible()
    expect(page.locator("ins", has_text=HINT).first).to_be_visible()
    page.get_by_text("The model was really sent").first.click()
    require_legible(page, "pair")

    page.get_by_role("button", name="Run it afresh").last.dblclick()
    expect(page.get_by_role("definition").filter(has_text="hinter")).to_have_count(2)

    page.get_by_role("link", name="all episodes").click()
    for outcome in ("solved", "failed"):
        page.get_by_label("Outcome").select_option(outcome)
        page.get_by_role("button", name="Filter").click()
        expect(page.get_by_text(f"with outcome {outcome}")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Outcome")).to_have_value("solved")
    expect(page.get_by_role("cell", name="failed, 0")).to_have_count(0)
    page.go_back()
    expect(page.get_by_label("Outcome")).to_have_value("")

    page.get_by_label("Words in a message").fill("PARCEL 201")
    page.get_by_label("Sort").select_option("lowest reward")
    page.get_by_role("button", name="Filter").click()
    assert len(set(page.get_by_role("cell").get_by_role("link").all_inner_texts())) == 1
    for path, said in (
        ("no/such", "no such page"),
        ("?sweep=0", "from 1"),
        ("?sweep=9", "no sweep"),
    ):
        page.goto(url + path)
        expect(page.get_by_text(said)).to_be_visible()

    page.get_by_role("link", name="all episodes").click()
    page.get_by_label("Split").select_option("confirm")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_text("parcel 3")).to_have_count(0)  # A preview would be a look.
    page.get_by_role("cell").get_by_role("link").first.click()
    page.get_by_role("button", name="Open it anyway").click()
    expect(page.get_by_text("Running it counts as one more use")).to_be_visible()
    before = uses(root)
    page.get_by_role("button", name="Run it afresh").dblclick()
    expect(page.locator("table.turns")).to_be_visible()
    assert uses(root) == before + 1


def uses(root):
    return sum(map(len, Project.open(root).ledger.confirm_uses("").values()))
