from pathlib import Path

import numpy as np
import pytest

import daskdedup
from tests.browser import browser, page  # noqa: F401
from tests.export.exporting import pixels, write_images
from tests.report.pages import IDS, TEXTS, marked_up

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def made(tmp_path_factory, client):
    return marked_up(tmp_path_factory.mktemp("browser"), client)


@pytest.fixture
def opened(page):  # noqa: F811
    """Opens a run's report. Afterwards it must have asked for nothing, and met no error."""
    asked, said, urls = [], [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda message: said.append(message.text))

    def open_report(run, **options):
        urls.append(Path(daskdedup.write_report(run, **options)).as_uri())
        page.goto(urls[-1])
        return page

    yield open_report
    assert len([url for url in asked if not url.startswith("data:")]) == len(urls)
    assert (page.errors, page.refused, said) == ([], [], [])


def test_the_slider_changes_the_count_the_pairs_and_the_command(made, opened):
    (run, found), counts = made, set()
    tab = opened(run)
    assert tab.inner_text("#kept") == f"{run.summary['kept']:,}"
    for stop in (0, 37, 100):
        tab.fill("#slider", str(stop))
        selection = run.select(eps=stop / 1000)
        assert tab.inner_text("#kept") == f"{selection.kept:,}"
        assert tab.locator("code").first.inner_text().endswith(f" --eps {stop / 1000:g}")
        counts.add(selection.kept)
        scores = -np.sort(-found["score"])
        for pairs, span in ((":not(.spared)", (-4, 0)), (".spared", (0, 2 * (stop < 100)))):
            names = tab.locator(f"#pairs .pair{pairs}:visible .second .id").all_inner_texts()
            nearest = scores[selection.removed + span[0] : selection.removed + span[1]]
            np.testing.assert_array_equal(found["score"][list(map(IDS.index, names))], nearest)
    assert len(counts) == 3


def test_markup_in_ids_texts_and_names_shows_as_text(made, opened):
    tab = opened(made[0], show=["text", "<u>year"])
    side = tab.locator("#pairs .pair:visible .second").first
    row = IDS.index(side.locator(".id").inner_text())
    assert side.locator(".text > bdi:last-child").first.inner_text() == TEXTS[row]
    assert side.locator("mark").all_inner_texts() == [f"item{row}", str(row)]
    assert tab.inner_text("h1") == "<s>in.parquet"
    assert tab.locator("img, s, q, u, .words i, .words b").count() == 0
    assert tab.evaluate("window.ran") is None


def test_the_button_copies_the_command(made, opened):
    tab = opened(made[0])
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.locator("button").first.click()
    tab.get_by_text("Copied").wait_for()
    assert tab.evaluate("navigator.clipboard.readText()") == tab.locator("code").first.inner_text()


def test_thumbnails_are_inside_the_page(client, opened, tmp_path):
    paths = write_images(tmp_path / "images", 20, 200)
    run = (
        daskdedup.embed(tmp_path / "images", pixels).dedup(0.01).run(tmp_path / "r", client=client)
    )
    paths[0].write_bytes(b"no longer an image")
    tab = opened(run)
    widths = tab.locator("#pairs img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert len(widths) == 2 * tab.locator("#pairs .pair").count() - 1
    assert min(widths) >= 64
