"""What a user sees of real runs: in a log, on a terminal, in `status` and on the page."""

import json
import os
import pty
import re
import subprocess
import sys
import urllib.request

import numpy as np
import pyte
import pytest
from distributed import Client

import daskdedup
from daskdedup import cli
from daskdedup.embedding.write_store import write_store
from daskdedup.errors import InputError
from daskdedup.execute.clusters.choice import Where
from daskdedup.execute.progress import console
from daskdedup.results.status import status
from daskdedup.store import lease
from daskdedup.store.folder import Folder
from tests.browser import browser, page  # noqa: F401
from tests.cases import COMMAND, embeddings
from tests.execute.clusters.test_choice import plain_cluster
from tests.execute.programs import Program, until
from tests.execute.progress import paced
from tests.execute.progress.paced import BATCH, NULLS, PIECE, ROWS, RUN, UNITS
from tests.models import hashed

# Dask's own progress bars, as their labels.
BARS = """wanted => [...(window.Bokeh?.documents[0]?.all_models ?? [])].some(m => {
    const column = name => [...(m.data?.[name] ?? m.data?.get?.(name) ?? [])];
    return column("show-name").some((name, at) => `${name} ${column("done")[at]}` == wanted);
})"""


def progress_of(folder):
    return status(folder, verifying=False)["progress"]


def flawed(tmp_path):
    vectors = embeddings(3000)
    vectors[[5, 2500]] = np.nan
    np.save(tmp_path / "in.npy", vectors)
    return tmp_path / "in.npy"


def test_a_log_gives_each_stage_its_step_its_rows_and_new_counts(client, tmp_path, capsys):
    rows = daskdedup.read(flawed(tmp_path), on_invalid="drop")
    reference = daskdedup.read(
        np.vstack([embeddings(3000)[:40], np.zeros_like(embeddings(9))]), on_invalid="drop"
    )
    pipeline = rows.filter(lambda table: np.asarray(table["row"]) < 2900).against(reference).dedup()
    summary = pipeline.run(tmp_path / "run", client=client).summary
    log = capsys.readouterr().err
    steps = list(dict.fromkeys(re.findall(r"(?m)^\[(.*?)\]", log)))
    assert steps == ["1/5 read", "2/5 filter", "3/5 against", "4/5 cluster", "5/5 search"]
    assert re.search(
        r"\] ingest: 3 of 3 units, 3,000 of 3,000 rows, [\d,.]+ rows/s, [\d.]+ s; "
        r"so far 2 invalid rows\n",
        log,
    )
    assert re.search(r"against\] ingest \(the reference\): 1 of 1 units, 49 of 49 rows.* s\n", log)
    assert re.findall(r"; so far (.*)", log)[-1] == (
        f"2 invalid rows, 100 rows filtered out, {summary['matched']} rows in a reference, "
        f"{summary['duplicates']} duplicates"
    )
    assert min(summary["matched"], summary["duplicates"]) > 1

    pipeline.run(tmp_path / "run", client=client)
    again = capsys.readouterr().err
    assert re.search(r"read\] ingest: 3 of 3 units, 3,000 of 3,000 rows, [\d.]+ s; so far 2", again)


def test_the_probe_search_names_its_rounds_inside_one_step(client, vectors_file, tmp_path, capsys):
    daskdedup.read(vectors_file).dedup(search="probe").run(tmp_path / "run", client=client)
    assert "[3/3 search] search (round 1): " in capsys.readouterr().err


@pytest.mark.system
def test_a_slow_stage_is_in_the_log_and_in_the_status_of_a_store(
    client, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(console, "_QUIET_SECONDS", (0, 0))
    store, calls, seen = tmp_path / "store.zarr", [], {}
    (tmp_path / "in.txt").write_text("".join(f"text {n}\n" for n in range(320)))

    def model(texts):
        calls.append(len(texts))
        if not seen and sum(calls) > 200:
            until(lambda: (progress_of(store)["stage"] or {}).get("seconds_left"))
            until(lambda: " left\n" in seen.setdefault("log", "") or more())
            assert cli.run(["status", str(store)]) == 0
            seen["status"] = capsys.readouterr().out
        return hashed(texts)

    def more():
        seen["log"] += capsys.readouterr().err

    write_store(daskdedup.embed(tmp_path / "in.txt", model)._input, store, Where(client))
    figures = r"embed: 0 of 1 units, [12]\d\d of 320 rows, [\d,.]+ rows/s, \d.* left\n"
    assert re.search(rf"\[2/3 embed\] {figures}", seen["log"])
    assert re.search(rf"Step 2 of 3: embed\n.*read, \[embed\], store\n.*{figures}", seen["status"])
    with pytest.raises(InputError, match="not a daskdedup run folder"):
        progress_of(store)


def test_status_reads_another_machines_progress_while_its_heart_beats(
    client, vectors_file, tmp_path, monkeypatch
):
    folder, beats = tmp_path / "run", []
    daskdedup.read(vectors_file).run(folder, client=client, progress=False)
    assert progress_of(folder) is None
    record = {
        "steps": [],
        "step": 0,
        "stage": None,
        "found": {},
        "queue": {"pending": 2},
        "seconds": 4,
        "page": None,
    }
    with lease.Lease(Folder(str(folder)), progress=lambda: {**record, "later": 1}):
        monkeypatch.setattr(lease, "_machine", lambda: "another")
        beats.append(progress_of(folder))
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0)
        beats.append(progress_of(folder))
    assert beats == [record, None]


@pytest.mark.system
@pytest.mark.parametrize("workers", [None, 2], ids=["threads", "processes"])
def test_the_pages_counts_rise_and_agree_with_status(page, tmp_path, workers):  # noqa: F811
    with Program(paced.line(tmp_path, workers=workers), tmp_path / "log") as program:
        page.goto(url := program.says(r"Progress: (http://127\.0\.0\.1:\d+/daskdedup)")[1])
        # The first two lie inside a unit.
        for rows in PIECE + BATCH, PIECE + 4 * BATCH, 5 * PIECE:
            paced.allow(tmp_path, rows)
            page.locator(".rows", has_text=re.compile(f"^{rows:,} of {ROWS:,} rows")).wait_for()
            program.until(lambda: progress_of(tmp_path / RUN)["stage"]["rows_done"] == rows)  # noqa: B023
        page.locator(".units", has_text=f"5 of {UNITS} units").wait_for()
        line = [*COMMAND, "status", tmp_path / RUN, "--json"]
        told = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)["progress"]
        assert (told["stage"]["units_done"], told["stage"]["rows"]) == (5, ROWS)
        assert told["stage"]["rows_per_second"] > 0 < told["stage"]["seconds_left"]
        assert (told["step"], told["found"], told["page"]) == (2, {"invalid": NULLS}, url)
        assert page.inner_text("h1") == "Step 2 of 4: embed"
        assert page.inner_text(".invalid") == str(NULLS)
        assert re.fullmatch(r"[\d,.]+ rows/s", page.inner_text(".rate"))
        assert page.inner_text(".time").endswith(" left")
        assert page.inner_text(".folder") == str(tmp_path / RUN)
        devices = page.locator(".workers td:nth-child(3)").all_inner_texts()
        assert devices == ["cpu"] * (workers or 1)

        bars = page.context.new_page()
        bars.goto(url.replace("daskdedup", "status"))
        bars.wait_for_function(BARS, arg=f"embed 5 / {UNITS}")
        bars.close()
        paced.allow(tmp_path, ROWS)
        assert f"so far {NULLS} invalid rows, 100 duplicates\n" in program.ends()
        page.get_by_text("The run has ended").wait_for()
    assert not page.errors
    assert not page.refused


@pytest.mark.system
def test_a_terminal_shows_the_steps_and_the_running_stage(tmp_path):
    screen, (ours, theirs) = pyte.Screen(80, 40), pty.openpty()
    stream = pyte.ByteStream(screen)
    os.set_blocking(ours, False)

    def shows(pattern):
        with open(ours, "rb", buffering=0, closefd=False) as terminal:
            stream.feed(terminal.read(1 << 16) or b"")
        return re.search(pattern, "\n".join(line.rstrip() for line in screen.display))

    line, environment = paced.line(tmp_path), os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen(line, stderr=theirs, env=environment) as program:
        try:
            paced.allow(tmp_path, rows := PIECE + 2 * BATCH)
            running = (
                r"1/4 read +\d.*\n2/4 embed +\d.*\n.* 6% embed\n"
                rf" +{rows} of {ROWS:,} rows, [\d,.]+ rows/s, \d.* left\n"
                rf"3/4 cluster\n4/4 search\nSo far: {NULLS} invalid rows\n"
            )
            until(lambda: shows(running), lambda: "\n".join(screen.display))
            paced.allow(tmp_path, ROWS)
            until(lambda: shows(r"4/4 search +\d+ s\n\n") and program.poll() is not None)
        finally:
            program.kill()
    assert program.returncode == 0
    os.close(ours)
    os.close(theirs)


@pytest.mark.system
def test_an_existing_cluster_shows_a_run_while_it_lasts_and_keeps_nothing_of_it(tmp_path):
    def fetch():
        with urllib.request.urlopen(cluster.dashboard_link.replace("status", "daskdedup")) as reply:
            return reply.read().decode()

    def left_behind():
        counts = [n for one in scheduler.task_prefixes.values() for n in one.states.items()]
        return [n for n in counts if n[1] and n[0] != "forgotten"] or set(scheduler.plugins) - own

    with plain_cluster(processes=False, host="127.0.0.1") as cluster:
        scheduler, own = cluster.scheduler, set(cluster.scheduler.plugins)
        line = paced.line(tmp_path, client=cluster.scheduler_address)
        with Program(line, tmp_path / "log") as program:
            program.says("Progress: ")
            program.until(lambda: f"of {UNITS} units" in fetch())
            assert "&lt;b&gt;run &amp; [red]co" in fetch()
            assert left_behind()
        # Its driver has been killed.
        paced.allow(tmp_path, ROWS)
        until(lambda: not left_behind(), lambda: str(left_behind()))
        assert "No run is using this cluster" in fetch()
        with Client(cluster, set_as_default=False) as client:
            daskdedup.read(embeddings(100)).run(tmp_path / "next", client=client)
            until(lambda: not left_behind(), lambda: str(left_behind()))


@pytest.mark.system
def test_a_scheduler_that_refuses_plugins_runs_with_no_page(tmp_path, capsys):
    blocked = {"blocked_handlers": ["register_scheduler_plugin"]}
    with plain_cluster(processes=False, host="127.0.0.1", scheduler_kwargs=blocked) as cluster:
        daskdedup.read(embeddings(100)).run(tmp_path / "run", client=cluster.scheduler_address)
    log = capsys.readouterr().err
    assert "100 of 100 rows" in log
    assert "Progress:" not in log


@pytest.mark.system
def test_a_run_and_its_page_import_no_bokeh_and_a_log_no_rich(tmp_path):
    script = (
        "import sys, urllib.request, numpy as np, daskdedup\n"
        "from daskdedup.results.status import status\n"
        "def look(table):\n"
        "    while not (url := status('run', False)['progress']['page']): pass\n"
        "    assert b'Step ' in urllib.request.urlopen(url).read()\n"
        "    return np.ones(9, bool)\n"
        "daskdedup.read(np.eye(9)).filter(look).run('run')\n"
        "assert not {'bokeh', 'rich'} & set(sys.modules)\n"
    )
    with Program([sys.executable, "-c", script], tmp_path / "log") as program:
        program.ends()
