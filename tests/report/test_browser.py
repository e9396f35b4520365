import json
import re
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

import daskdedup
from tests.browser import browser, page  # noqa: F401
from tests.cases import decisions, embeddings
from tests.export.exporting import pixels, write_images
from tests.report.pages import IDS, TEXTS, chain_of, marked_up, walks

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


# At each stop: the command, the count, and every row in sight with its labels in sight.
_EVERY_STOP = """() => {
  const seen = (root, what) => [...root.querySelectorAll(what)].filter(n => n.checkVisibility());
  const row = (node) => node && Number(node.title.slice(4));
  const side = (node) => ({
    row: row(node.querySelector(".id")),
    words: seen(node, ".fate b").map(b => b.textContent),
    note: seen(node, ".fate").map(p => p.textContent).join(),
    end: seen(node, ".end").map(row)[0] ?? null,
  });
  const state = () => ({
    command: [...document.querySelectorAll("code")].at(-1).textContent,
    kept: document.getElementById("kept")?.textContent,
    pairs: seen(document, "#pairs .pair").map(pair => seen(pair, ".side").map(side)),
    groups: seen(document, ".group").map(group => seen(group, ".side").map(side)),
    matches: seen(document, ".reference .second").map(side),
  });
  for (const group of document.querySelectorAll("details")) group.open = true;
  const slider = document.getElementById("slider"), states = [state()];
  for (let stop = 0; slider && stop <= slider.max; stop++) {
    slider.value = stop;
    slider.dispatchEvent(new Event("input"));
    states.push(state());
  }
  return states;
}"""
_ROWS = walks(1500)
_PIPELINES = {
    "against": lambda rows, run: rows.against(_ROWS[::40], 0.01).dedup(0.1),
    "extend": lambda rows, run: daskdedup.read(_ROWS[900:]).extend(
        run(daskdedup.read(_ROWS[:900]).dedup(0.1))
    ),
    "prune": lambda rows, run: rows.dedup(0.1).prune(0.5),
    "size": lambda rows, run: rows.dedup(count=700),
    "size, extended": lambda rows, run: daskdedup.read(_ROWS[900:]).extend(
        run(daskdedup.read(_ROWS[:900]).dedup(count=600))
    ),
    "twice": lambda rows, run: rows.dedup(0.03, keep="first").dedup(0.1),
    "greedy": lambda rows, run: rows.dedup(0.1, rule="greedy"),
}


def _check_label(side, found, beside=None, also=False):
    """A row's label against the export. The survivor is named, unless the row `beside` does so."""
    keep, end = found["keep"], chain_of(found, side["row"])[-1]
    assert side["words"] == ["stays" if keep[side["row"]] else "also goes" if also else "goes"]
    if keep[side["row"]] or (beside and chain_of(found, beside["row"])[-1] == end):
        assert side["note"].strip() == side["words"][0]
    else:
        assert (side["row"] if side["end"] is None else side["end"]) == end
        assert ("no survivor" in side["note"]) == ("pruned" in side["note"]) == (not keep[end])


@pytest.mark.parametrize("kind", _PIPELINES)
def test_every_label_at_every_stop_agrees_with_the_export(run, opened, kind):
    done = run(_PIPELINES[kind](daskdedup.read(_ROWS), run))
    states, notes = opened(done).evaluate(_EVERY_STOP), []
    assert (len(states) > 40) == (kind not in ("prune", "greedy"))
    for state in states:
        flags = re.findall(r"--(eps|count) (\S+)", state["command"])
        found = decisions(done, **{name: json.loads(value) for name, value in flags})
        if state is states[0]:
            np.testing.assert_array_equal(found["keep"], decisions(done)["keep"])
        assert state["kept"] in (None, f"{found['keep'].sum():,}")
        assert all(state[part] for part in ("pairs", "groups"))
        for first, second in state["pairs"]:
            assert found["duplicate_of"][second["row"]] == first["row"]
            _check_label(first, found, also=not found["keep"][second["row"]])
            _check_label(second, found, first)
            notes.append(first["note"])
        for head, *members in state["groups"]:
            for side in (head, *members):
                _check_label(side, found, None if side is head else head)
        assert bool(state["matches"]) == (kind == "against")
        for side in state["matches"]:
            _check_label(side, found, side)
    assert any("also goes" in note for note in notes) == (kind != "greedy")
    assert any("no survivor" in note for note in notes) == (kind == "prune")


# Each visible text's contrast with what lies behind it, by WCAG's formula.
_CONTRASTS = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
    .reduce((sum, v, at) => sum + v * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  return [...document.querySelectorAll("body *")]
    .filter(n => n.checkVisibility() && [...n.childNodes].some(c => c.data?.trim()))
    .map(n => {
      const style = getComputedStyle(n);
      const ratio = light(n instanceof SVGElement ? style.fill : style.color) / light(behind(n));
      return [Math.max(ratio, 1 / ratio), n.outerHTML.slice(0, 80)];
    });
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_a_contrast_of_four_and_a_half(made, opened, scheme):
    tab = opened(made[0])
    tab.emulate_media(color_scheme=scheme)
    tab.fill("#slider", "50")
    contrasts = tab.evaluate(_CONTRASTS)
    assert len(contrasts) > 100
    assert [one for one in contrasts if one[0] < 4.5] == []


@pytest.mark.parametrize(("eps", "copies"), [(0.1, 0.3), (0.000025, 0.3), (0.00123, 0)])
def test_axis_labels_are_whole_apart_and_legible_on_a_phone(run, opened, eps, copies):
    tab = opened(run(daskdedup.read(embeddings(400, copies=copies)).dedup(eps)))
    tab.set_viewport_size({"width": 320, "height": 640})
    boxes = tab.locator("svg text").evaluate_all("all => all.map(n => n.getBoundingClientRect())")
    assert len(boxes) >= 6
    assert tab.evaluate("document.documentElement.scrollWidth") == 320
    assert all(box["height"] >= 12 and box["left"] >= 0 and box["right"] <= 320 for box in boxes)
    for a, b in permutations(boxes, 2):
        assert not (a["left"] <= b["left"] < a["right"] and abs(a["top"] - b["top"]) < 12)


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
    assert "is not an image" in tab.locator("#pairs .missing").text_content()
