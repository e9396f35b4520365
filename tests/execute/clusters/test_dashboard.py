import socket

import pytest
from dask.utils import key_split
from distributed import get_task_stream

import daskdedup
from daskdedup.execute.clusters.dashboard import directions
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import Resources
from tests.browser import browser, page  # noqa: F401
from tests.cases import COMMAND
from tests.execute.programs import Program

STAGES = {"ingest", "kmeans", "assign", "search", "merge"}

# True once the plots' data, which Bokeh draws on a canvas, has these names in that column.
SHOWN = """([column, names]) => {
    const models = [...(window.Bokeh?.documents[0]?.all_models ?? [])];
    const shown = models.flatMap(m => [...(m.data?.[column] ?? m.data?.get?.(column) ?? [])]);
    return names.every(name => shown.includes(name));
}"""


@pytest.fixture
def client():
    """A cluster of its own: Dask opens no new span for a task group that an earlier test left."""
    with local_client(Resources(workers=1, threads=2, memory=4 * 10**9), processes=False) as local:
        yield local[0]


def test_tasks_and_spans_carry_the_names_of_the_stages(client, vectors_file, tmp_path):
    with get_task_stream(client) as stream:
        daskdedup.read(vectors_file).dedup().run(tmp_path / "run", client=client, progress=False)
    assert {key_split(task["key"]) for task in stream.data} >= STAGES
    spans = client.cluster.scheduler.extensions["spans"].spans_search_by_name
    for stage in STAGES:
        assert {group.prefix.name for group in spans[stage,][-1].groups} == {stage}


def test_a_tunnel_is_offered_where_the_browser_is_elsewhere(monkeypatch):
    url, host = "http://127.0.0.1:8787/status", socket.gethostname()
    monkeypatch.setattr("os.environ", {"USER": "me"})
    assert directions(url) == f"Dashboard: {url}"
    assert directions(url, remote=True).endswith(f"ssh -N -L 8787:127.0.0.1:8787 me@{host}")
    monkeypatch.setattr("os.environ", {"SLURM_JOB_ID": "1", "SLURM_SUBMIT_HOST": "login"})
    assert directions(url).endswith(f" -J login {host}")
    assert "ssh" not in directions("http://node:8787/status")


@pytest.mark.system
def test_the_dashboard_shows_the_stages_during_a_run_and_the_report_afterwards(
    page,  # noqa: F811
    gate,
    vectors_file,
    tmp_path,
):
    report = tmp_path / "report.html"
    line = [*COMMAND, "dedup", vectors_file, "--out", "run", "--performance-report", report]
    with Program([*line, "--device", "cpu"], tmp_path / "log", gate.environment) as program:
        program.until(gate.held)
        url = program.says(r"Dashboard: (http://127\.0\.0\.1:\d+/status)")[1]
        page.goto(url)
        page.wait_for_function(SHOWN, arg=["show-name", ["search"]])
        page.goto(url.replace("status", "tasks"))
        page.wait_for_function(SHOWN, arg=["name", ["ingest", "kmeans", "assign"]])
        page.goto("about:blank")
        gate.open()
        program.ends()
    page.refused.clear()
    page.goto(report.as_uri())
    page.get_by_text("Dask Performance Report").first.wait_for()
    page.wait_for_function(SHOWN, arg=["name", sorted(STAGES)])
    assert not page.refused
