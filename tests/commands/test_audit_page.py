"""The audit's page, in headless Chromium."""

import io
import json
import os
import shutil

import pypdf
import pytest
from playwright.sync_api import sync_playwright

from lambdag.sandbox.manifests import node, pod
from tests import networks
from tests.audited import SIZE, filled, worked_example
from tests.helpers import lambdag

NAMES = ("chromium", "chromium-browser", "google-chrome")
MARKUP = '"><img src=x onerror="window.ran=1"></title></script><script>window.ran=1</script>\u202e'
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
    assert "lambdag" in page.inner_text("h1")
    assert "$5,807" in page.inner_text(".tiles")
    dots = {each.text_content().partition(":")[0]: each for each in page.locator("circle").all()}
    left, right = (dots[name].bounding_box() for name in ("just-60", "starved"))
    assert (len(dots), left["x"] < right["x"], left["y"] < right["y"]) == (8, True, True)
    assert page.locator("#heat .heat i").count() == 8 + 8 + 2
    assert page.inner_text("#topology .track") == "rack"

    assert shown_names(page)[:3] == ["gpus-idle", "gpus-busy", "starved"]
    assert sort_by(page, "Node") == sorted(shown_names(page))
    assert sort_by(page, "Node")[0] == "starved"
    assert sort_by(page, "memory")[:3] == ["gpus-idle", "just-60", "even"]
    assert set(sort_by(page, "Status")[:2]) == {"gpus-idle", "starved"}

    pages = printed(page)
    assert len(pages) <= 3
    for words in ("$5,807", "Heat map", "Network topology", "leaks-memory", "$4,423"):
        assert words in " ".join(pages)
    page.emulate_media(media="print")
    assert page.locator("#filter").is_hidden()
    for media, width in (("print", 688), ("screen", 380)):  # A4 within its margins, and a phone.
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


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
    assert "<b>99" in page.inner_text(".tiles")
    assert (page.evaluate("window.ran"), page.locator("img").count()) == (None, 0)
    assert "\u202e" not in page.content()
