import json
import os
import re
import subprocess
from datetime import UTC, datetime
from html import unescape
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import InputError, write_report
from daskdedup.cli import run as cli
from daskdedup.report import tallies
from daskdedup.report.thresholds import Slider, sweep
from tests.cases import embeddings, write_parquet
from tests.export.exporting import decisions, dedup, pixels, write_images
from tests.report.pages import marked_up, walks


@pytest.fixture(scope="module")
def made(tmp_path_factory, client):
    return marked_up(tmp_path_factory.mktemp("report"), client)


@pytest.fixture
def page(tmp_path):
    return lambda run, **how: Path(write_report(run, tmp_path / "r.html", **how)).read_text()


def shown(html):
    """The texts of each row on the page, by its id."""
    rows = re.findall(r'<div class="words">(.*?)<bdi class="id"[^>]*>(.*?)</bdi>', html, re.DOTALL)
    assert rows
    return {unescape(name): unescape(re.sub("<.*?>", "", text)).strip() for text, name in rows}


def test_each_stop_has_the_count_of_a_selection_and_the_nearest_pairs(made):
    run, found = made
    swept, scores = sweep(Slider.of(run._result)), -np.sort(-found["score"][~found["keep"]])
    assert [stop.eps for stop in swept.stops] == [step / 1000 for step in range(101)]
    for stop in swept.stops[::5]:
        assert stop.kept == run.select(eps=stop.eps).kept
        removed, near = run.rows - stop.kept, swept.pairs[stop.cut - 4 : stop.cut + 2]
        assert [pair.score for pair in near] == scores[removed - 4 : removed + 2].tolist()
    for row, partner, score in swept.pairs:
        assert (found["duplicate_of"][row], found["score"][row]) == (partner, score)


def test_groups_and_clusters_are_those_of_the_selection(made):
    run, found = made
    groups = dict(run.select().groups(min_size=2))
    largest, count = tallies.largest_groups(run.select()._selected)
    assert count == len(groups)
    assert [group.size for group in largest] == sorted(map(len, groups.values()))[:-11:-1]
    for group in largest:
        assert {pair.row for pair in group.members} <= set(groups[group.head]) - {group.head}
    sizes = [np.bincount(found["cluster"][mask]) for mask in (found["keep"], ~found["keep"])]
    assert sorted(tallies.cluster_sizes(run.select()._selected).tolist()) == sorted(
        np.transpose(sizes).tolist()
    )


def test_a_groups_score_says_when_it_is_not_with_the_row_that_stays(run, page):
    done = run(daskdedup.read(walks(300)).dedup(0.1))
    found = decisions(done)
    members = re.findall(r'class="cosine">(.*?)<.*?class="id" title="row (\d+)"', page(done), re.S)
    marked = ["with another row" in score for score, _ in members]
    assert marked == [not found["keep"][found["duplicate_of"][int(row)]] for _, row in members]
    assert set(marked) == {True, False}


def test_each_row_shows_its_own_cells(made, page):
    for name, text in shown(page(made[0], show=["TEXT", "<u>year"])).items():
        assert text.endswith(f" item{name[3:-4]} ends\n<u>year {name[3:-4]}")


def commands(html):
    """The words of each command, as a shell takes them."""
    lines = (unescape(re.sub("<.*?>", "", one)) for one in re.findall("<code>(.*?)</code>", html))
    printed = (subprocess.check_output(["sh", "-c", f"printf '%s\\n' {line}"]) for line in lines)
    return [words.decode().splitlines()[1:] for words in printed]


@pytest.mark.parametrize("at_home", [False, True])
def test_the_commands_work_in_another_folder(made, page, client, monkeypatch, tmp_path, at_home):
    monkeypatch.chdir(above := Path(made[0].path).parent)
    monkeypatch.setenv("HOME", str(above) if at_home else "/nowhere")
    html = page(made[0], dataset="<s>in.parquet")
    assert (str(above) in html) != at_home
    monkeypatch.chdir(tmp_path)
    with client.as_current():
        assert [cli(words) for words in commands(html)] == [0, 0]
    for name in ("clean.parquet", "kept.parquet"):
        assert pq.read_metadata(name).num_rows == made[0].summary["kept"]


@pytest.mark.parametrize("count", [45, 59])
def test_a_run_to_a_size_opens_on_it_and_its_command_gives_it(run, page, tmp_path, count):
    # The size falls among rows with equal scores, so that no eps gives it.
    vectors = np.tile(np.eye(40), (2, 1))[:60]
    vectors[42:, -1] = 0.2
    html = page(run(daskdedup.read(vectors).dedup(count=count, keep="first")))
    assert f'<b id="kept" class="kept">{count}</b>' in html or "eps is 0" in html
    (words,) = commands(html)
    words[2] = str(tmp_path / words[2])
    assert cli(words) == 0
    assert pq.read_metadata(words[2]).num_rows == count
    assert len(re.findall(r'<div class="pair" data-stops="\d+ \d+">', html)) == min(60 - count, 4)


def test_the_page_has_its_date(made, page):
    before = datetime.now(UTC).replace(microsecond=0)
    written = re.search('<time datetime="(.*?)">(.*?)</time>', page(made[0]))
    assert before <= datetime.fromisoformat(written[1]) <= datetime.now(UTC)
    assert written[2].startswith(written[1][:10])


def test_a_rerun_removes_the_page_only_if_it_is_ours_and_stale(run, tmp_path):
    np.save(tmp_path / "in.npy", embeddings(50))
    rows, folder = daskdedup.read(tmp_path / "in.npy"), tmp_path / "run"
    path = Path(write_report(run(rows.dedup(0.1), folder)))
    run(rows.dedup(0.1), folder)
    assert path.exists()
    run(rows.dedup(0.05), folder)
    assert not path.exists()
    path.write_text("<title>My notes</title>")
    run(rows.dedup(0.1), folder)
    assert path.exists()


@pytest.mark.system
def test_with_no_duplicates_the_page_offers_an_eps_that_finds_some(run, page, client):
    vectors = np.eye(20)
    vectors[1, 0] = 1.9  # A cosine of 0.885 with the first.
    ((*words, out), _) = commands(page(run(daskdedup.read(vectors).dedup(0.05))))
    assert words[2:4] == ["--eps", "0.15"]
    with client.as_current():
        assert cli([*words, out]) == 0
    assert daskdedup.open_run(out).summary["removed"] == 1
    assert "No duplicates" not in page(out)
    assert "such as <b>0.3</b>" in page(run(daskdedup.read(np.eye(20)).dedup(0.05)))


def test_the_command_prints_the_path_and_refuses_bad_flags(made, capsys, tmp_path):
    assert cli(["report", made[0].path]) == 0
    assert capsys.readouterr().out == f"{made[0].path}/report.html\n"
    for flags, message in ((["--show", "colour"], "no column"), (["--to", "a.csv"], ".html")):
        assert cli(["report", made[0].path, *flags]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("step", [1, -1])
def test_named_records_are_shown_in_any_order(client, page, tmp_path, step):
    run, _ = dedup(tmp_path / "run", client, rows=300, ids=range(1000, 1300))
    assert "--dataset SOURCE" in page(run)
    lines = [json.dumps({"id": n, "text": f"of {n}"}) for n in range(1000, 1300)][::step]
    (source := tmp_path / "in.jsonl").write_text("\n".join(lines))
    assert all(text == f"of {name}" for name, text in shown(page(run, dataset=source)).items())
    source.write_text("\n".join(lines[:100]))
    with pytest.raises(InputError, match="no record has the id"):
        page(run, dataset=source)


def test_texts_of_a_changed_source_are_left_out(client, page, tmp_path):
    source = write_parquet(tmp_path / "in.parquet", embeddings(200), text=["old"] * 200)
    run, _ = dedup(tmp_path / "run", client, source)
    write_parquet(source, embeddings(200), text=["new"] * 200)
    assert "has changed since" in (html := page(run))
    assert set(shown(html).values()) == {""}
    with pytest.raises(InputError, match="has changed since"):
        page(run, show="text")


@pytest.mark.parametrize("as_run", [False, True])
def test_a_match_is_shown_beside_the_references_text(client, page, tmp_path, as_run):
    vectors = embeddings(200, copies=0)
    source = write_parquet(
        tmp_path / "in.parquet", vectors, text=[f"train {n}" for n in range(200)]
    )
    reference = write_parquet(tmp_path / "test.parquet", vectors[[70, 9]], text=["q 70", "q 9"])
    if as_run:
        reference = daskdedup.read(reference).run(tmp_path / "test", client=client)
    run = daskdedup.read(source).against(reference, eps=0.001).run(tmp_path / "run", client=client)
    assert "2 matched a reference" in (html := page(run))
    assert shown(html) == {
        "row 0": "q 70",
        "row 70": "train 70",
        "row 1": "q 9",
        "row 9": "train 9",
    }


@pytest.mark.parametrize("named", [None, "name"])
def test_a_reference_shows_its_ids_until_it_changes(run, page, tmp_path, named):
    vectors = embeddings(20, copies=0)
    path = write_parquet(tmp_path / "test.parquet", vectors[[7]], uid=["u7"], name=["n7"])
    reference = daskdedup.read(path, ids=named) if named else path
    done = run(daskdedup.read(vectors).against(reference, eps=0.001))
    path.touch()
    assert set(shown(page(done))) == {"n7" if named else "u7", "row 7"}
    os.utime(write_parquet(path, vectors[[3]], uid=["u3"], name=["n3"]), (0, 0))
    assert set(shown(html := page(done))) == {"row 0", "row 7"}
    assert "test.parquet has changed since" in html


def test_a_reference_that_gained_an_old_file_shows_no_wrong_row(run, page, tmp_path):
    vectors = embeddings(20, copies=0)
    older = write_parquet(tmp_path / "a.parquet", vectors[[3]], id=["wrong"])
    (folder := tmp_path / "test").mkdir()
    write_parquet(folder / "b.parquet", vectors[[7]], id=["right"])
    done = run(daskdedup.read(vectors).against(folder, eps=0.001))
    assert "right" in shown(page(done))
    older.rename(folder / "a.parquet")
    assert set(shown(page(done))) == {"row 0", "row 7"}


def test_a_reference_is_found_by_its_paths_whatever_their_names(client, page, tmp_path):
    vectors = embeddings(20, copies=0)
    source = write_parquet(tmp_path / "in.parquet", vectors, text=["train"] * 20)
    paths = [
        write_parquet(tmp_path / f"test, {n}.parquet", vectors[[n]], text=[f"q {n}"])
        for n in (5, 7)
    ]
    run = daskdedup.read(source).against(paths, eps=0.001).run(tmp_path / "run", client=client)
    assert shown(page(run)) == {"row 0": "q 5", "row 5": "train", "row 1": "q 7", "row 7": "train"}


@pytest.mark.parametrize(
    ("rows", "options", "words", "slider"),
    [
        (0, {}, "found no duplicate", False),
        (1, {}, "found no duplicate", True),
        (300, {"eps": 0}, "eps is 0", False),
        (300, {"rule": "greedy"}, "greedy rule", False),
        (300, {"count": 280}, "<b>280</b>kept", True),
        (300, {"search": "cluster", "clusters": 9}, "recall, measured on", True),
    ],
)
def test_every_kind_of_run_has_a_page(client, page, tmp_path, rows, options, words, slider):
    run = daskdedup.read(embeddings(rows)).dedup(**options).run(tmp_path / "run", client=client)
    assert words in (html := page(run))
    assert ('id="slider"' in html) == slider


@pytest.mark.system
def test_long_texts_that_swell_when_escaped_stay_under_10_mb(client, page, tmp_path):
    random = np.random.default_rng(0)
    words = np.array(['"' * 9, "&" * 9, "😀" * 9, *(f"w{n}" for n in range(3))])
    columns = {n: [" ".join(random.choice(words, 100)) for _ in range(2500)] for n in "abcdefgh"}
    source = write_parquet(tmp_path / "in.parquet", embeddings(2500), **columns)
    html = page(dedup(tmp_path / "run", client, source)[0], show=list(columns))
    assert 10**6 < len(html.encode()) < 10**7


@pytest.mark.system
def test_images_that_do_not_compress_stay_under_10_mb(client, page, tmp_path):
    write_images(tmp_path / "images", 2000, 160)
    run = (
        daskdedup.embed(tmp_path / "images", pixels).dedup(0.005).run(tmp_path / "r", client=client)
    )
    html = page(run)
    assert html.count("data:image/jpeg") > 1000
    assert len(html.encode()) < 10**7
