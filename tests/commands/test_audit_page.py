"""The audit's page, in headless Chromium."""

import io
import json
import os
import shutil
from collections import Counter

import pypdf
import pytest
from playwright.sync_api import sync_playwright

from lambdag.sandbox.manifests import node, pod
from tests import networks
from tests.audited import SIZE, filled, worked_example
from tests.commands.test_rebalance import holding, replica
from tests.helpers import GPU, lambdag

NAMES = ("chromium", "chromium-browser", "google-chrome")
MARKUP = '"><img src=x onerror="window.ran=1"></title></script><script>window.ran=1</script>\u202e'
# What is wider than its own box, or reaches out of its section or its half of one.
CLIPPED = """[...document.querySelectorAll("th, td, code, li, .tiles div, text")].filter(each => {
    const box = each.getBoundingClientRect();
    const frame = each.closest(".pair > div, section").getBoundingClientRect();
    const overflows = !each.closest("svg") && each.scrollWidth > each.clientWidth + 1;
    const sides = [frame.left - box.left, box.right - frame.right, box.bottom - frame.bottom];
    return box.width && (overflows || Math.max(...sides) > 1);
}).map(each => each.textContent)"""
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("LAMBDAG_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    assert path, "install Chromium, or name it in LAMBDAG_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=0)


@pytest.fixture
def show(browser, write, tmp_path):
    """The page must load nothing, and meet no error."""
    page, trouble, path = browser.new_page(offline=True), [], tmp_path / "audit.html"
    page.set_default_timeout(0)
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)

    def open_audit(cluster, *flags):
        result = lambdag("audit", write(cluster), "--html", path, *flags)
        assert result.returncode == 0, result.stderr
        page.goto(path.as_uri())
        return page

    yield open_audit
    page.close()
    assert trouble == []


def shown_names(page):
    return page.locator("#nodes tbody tr:visible td:first-child").all_inner_texts()


def sort_by(page, title):
    page.get_by_role("button", name=title).click()
    return shown_names(page)


def printed(page):
    return [
        each.extract_text() for each in pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    ]


def test_the_page_has_each_part_sorts_and_prints(show):
    page = show([*worked_example(), networks.hypernode("rack", 1, pattern="^gpus-")])
    assert page.inner_text("h1").startswith("No move helps")
    assert "$776" in page.inner_text(".tiles")
    assert "kube-packing" in page.inner_text("#comparison")
    dots = {each.text_content().partition(":")[0]: each for each in page.locator("circle").all()}
    left, right = (dots[name].bounding_box() for name in ("just-60", "starved"))
    assert (len(dots), left["x"] < right["x"], left["y"] < right["y"]) == (8, True, True)
    assert page.locator("#heat .heat i").count() == 8 + 8 + 2
    assert page.inner_text("#topology .track") == "rack"

    assert shown_names(page)[-2:] == ["gpus-busy", "empty"]
    assert sort_by(page, "Node") == sorted(shown_names(page))
    assert sort_by(page, "Node")[0] == "starved"
    assert sort_by(page, "memory")[:3] == ["gpus-idle", "just-60", "even"]
    assert set(sort_by(page, "Status")[:2]) == {"gpus-idle", "starved"}

    pages = printed(page)
    assert len(pages) <= 3
    for words in ("$776", "Heat map", "Network topology", "leaks-memory", "kube-packing"):
        assert words in " ".join(pages)
    page.emulate_media(media="print")
    assert page.locator("#filter").is_hidden()
    for media, width in (("print", 688), ("screen", 380)):  # A4 within its margins, and a phone.
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def bars(page, row):
    """By node, from left to right: the GPUs of each role, as high as they are drawn."""
    found = []
    for bar in page.locator(f"#moves .{row}").all():
        whole = bar.locator(".free").bounding_box()["height"]
        heights = Counter()
        for block in bar.locator("rect:not(.free)").all():
            heights[block.get_attribute("class")] += 8 * block.bounding_box()["height"] / whole
        found.append({role: round(height) for role, height in heights.items()})
    return found


def test_the_moves_are_drawn_on_the_nodes_before_and_after(show):
    page = show([*holding((4, 2, 1), (4, 2)), pod("big", {GPU: 3})])
    assert page.inner_text("h1") == "Move 1 pod, and 1 waiting pod starts."
    assert page.locator("#moves .node > text").all_text_contents() == ["n0", "n1"]
    assert bars(page, "before") == [{"stays": 5, "moves": 2}, {"stays": 6}]
    assert bars(page, "after") == [{"stays": 5, "starts": 3}, {"stays": 6, "moves": 2}]
    assert page.locator(".arrow").all_text_contents() == ["default/r0-1: from n0 to n1"]
    assert page.locator("code").last.inner_text() == "lambdag apply plan.yaml"

    page = show(list(holding((4,), (2,))))
    assert (bars(page, "after")[0], page.locator("#moves .emptied").count()) == ({}, 1)


def crowded():
    """Long names, many resources and large figures: all that makes a table wide."""
    slices = {f"nvidia.com/mig-{n}g.{10 * n}gb": 7 for n in (1, 2, 3)}
    extras = {"vpc.amazonaws.com/efa": 32, "example.com/a-device-with-a-very-long-name": 4}
    size = {"cpu": 19200, "memory": "200Ti", GPU: 8} | slices | extras
    for n in range(40):
        name = f"gke-production-europe-west4-a3-megagpu-8g-reserved-pool-5d4f7c9b-{n:04}"
        yield node(name, size)
        requests = {"cpu": 100 + n, "memory": "1Ti", GPU: 4} | dict.fromkeys(slices | extras, 1)
        yield replica(f"a-model-server-with-a-long-name-too-{n}", requests, name)
    yield pod("big", {GPU: 8})


# A4 is 688 px wide within its margins.
@pytest.mark.parametrize(("media", "width"), [("screen", 1024), ("screen", 1920), ("print", 688)])
def test_no_column_is_clipped(show, media, width):
    page = show(list(crowded()))
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(CLIPPED) == []
    assert page.locator("#nodes th").count() > 8
    if media == "print":
        last_column = page.locator("#nodes tbody td:last-child").first.inner_text().split()[0]
        assert last_column in " ".join(printed(page))


def test_five_thousand_nodes_stay_usable(show):
    cluster = [each for n in range(5000) for each in filled(f"n{n}", n % 10 + 1, n % 97 + 1)]
    page = show(json.dumps(cluster), "--no-replay")
    assert page.evaluate("document.querySelectorAll('*').length") < 5000
    assert sort_by(page, "Node")[:3] == ["n0", "n1", "n2"]
    assert sort_by(page, "Node")[0] == "n4999"
    pages = printed(page)
    assert 2 <= len(pages) <= 4
    assert "Status" in pages[1]
    page.click("#more")
    assert len(shown_names(page)) == 200
    page.fill("#filter", "n432")
    assert page.inner_text("#count") == "Showing 11 of 11 nodes."


def test_names_stay_text(show, write):
    resource = f"nvidia.com/gpu{MARKUP}"
    cluster = [
        node(MARKUP, SIZE | {resource: 4}),
        pod(MARKUP, {"cpu": 10, "memory": "1Gi", resource: 1}, nodeName=MARKUP),
        networks.hypernode(MARKUP, 1, nodes=[MARKUP]),
    ]
    page = show(cluster, "--prices", write("{currency: <b>, resources: {memory: 1}}", "p.yaml"))
    assert sort_by(page, "Gap") == [MARKUP.replace("\u202e", "\\u202e")]
    assert "<b>0" in page.inner_text(".tiles")
    assert (page.evaluate("window.ran"), page.locator("img").count()) == (None, 0)
    assert "\u202e" not in page.content()

    movers = [replica(MARKUP + name, {"cpu": 1}, name) for name in ("other", MARKUP)]
    page = show([node(MARKUP, SIZE), node("other", SIZE), *movers])
    assert "onerror" in page.locator(".arrow").text_content()
    assert (page.evaluate("window.ran"), page.locator("img").count()) == (None, 0)
