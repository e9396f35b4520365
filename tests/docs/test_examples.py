"""Each page's blocks run in order, in a new folder, with only the names that the page defines."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import cli
from tests.docs import files
from tests.docs.manual import PAGES, ROOT, blocks
from tests.execute.clusters.slurm.sandbox import running_slurm
from tests.execute.programs import until
from tests.tuning import current

NOT_RUN = {
    r"pip install ": "changes the environment; tests/install does it in a clean one",
    r"make ": "makes an environment, and runs these tests",
    r"python recipes/benchmarks/": "takes minutes; `make benchmark` runs it",
    r"daskdedup .* --device cuda": "needs a GPU",
    r"python -m pytest -m gpu|PYTHONPATH=. python recipes/benchmarks/gpu": "needs a GPU",
}
# A `text` block is not code. A `yaml` block is the file that its first line names.
LANGUAGES = {"python", "pycon", "sh", "console", "yaml", "text"}

WITH_MODELS = {
    "README.md",
    "docs/media.md",
    "docs/embedding.md",
    "docs/pipelines.md",
    "docs/report.md",
}
CLUSTERS, MIGRATING, RUN_FOLDER = "docs/clusters.md", "docs/migrating.md", "docs/run-folder.md"
ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def shape(output):
    """Output without its paths, numbers and host."""
    return re.sub(r"\d+", "0", re.sub(r"(?<= )/\S+|\S+@\S+", "PLACE", output)).strip()


def in_shell(command, wrap=lambda *line: line):
    line = wrap("bash", "-c", command)
    done = subprocess.run(line, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done


def run_page(page, run_command):
    files.provide("".join(block.text for block in blocks(page)))
    for block in blocks(page):
        if block.language == "yaml":
            Path(re.match(r"# (\S+)\n", block.text)[1]).write_text(block.text)
    names = {"__name__": "__main__"}
    for block in blocks(page):
        if block.language == "python":
            exec(compile("\n" * block.line + block.text, ROOT / page, "exec"), names)
        if block.language == "pycon":
            session = doctest.DocTestParser().get_doctest(block.text, {}, page, page, block.line)
            session.globs, failures = names, []
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
            runner.run(session, out=failures.append, clear_globs=False)
            assert not failures, "".join(failures)
        for command, shown in block.commands():
            if not any(re.match(pattern, command) for pattern in NOT_RUN):
                printed = run_command(command)
                assert not shown or shape(printed) == shape(shown)


@pytest.fixture
def run_here(client, capsys, tmp_path, monkeypatch):
    """Run a command in this process, unless a shell would do more than split it."""
    monkeypatch.chdir(tmp_path)

    def run(command):
        program, *arguments = shlex.split(command, comments=True)
        unquoted = re.sub(r"""'[^']*'|"[^"$`]*"|\s#.*""", "", command)
        if program != "daskdedup" or re.search(r"[^\w\s./:,=-]", unquoted):
            return in_shell(command).stdout
        capsys.readouterr()
        code, printed = cli.run(arguments), capsys.readouterr()
        assert code == 0, f"{command}\n{printed.err}"
        return printed.out

    with client.as_current():
        yield run


@pytest.mark.parametrize("page", PAGES)
def test_every_block_says_its_language(page):
    assert [block for block in blocks(page) if block.language not in LANGUAGES] == []


@pytest.mark.parametrize("page", sorted({*PAGES} - WITH_MODELS - {CLUSTERS, MIGRATING}))
def test_examples_run_with_no_model(page, run_here, tune):
    tripwire = dict.fromkeys(current("default_models"), "./this page belongs in WITH_MODELS")
    tune.unchecked(default_models=tripwire)
    if page == RUN_FOLDER:
        daskdedup.read(files.VECTORS).dedup().run("runs/a", progress=False)
    run_page(page, run_here)


@pytest.mark.system
@pytest.mark.parametrize("page", sorted(WITH_MODELS))
def test_examples_run_with_the_default_models(page, run_here):
    run_page(page, run_here)
    for clean in Path().glob("clean.jsonl"):
        posts = Path("posts.jsonl").read_text().splitlines()
        assert set() < set(clean.read_text().splitlines()) < set(posts)


@pytest.mark.system
def test_examples_run_on_slurm(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The sandbox's only network is loopback.
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__SCHEDULER_OPTIONS", "{'host': '127.0.0.1'}")
    monkeypatch.setenv("USER", "me")
    progress = []
    with running_slurm() as slurm:

        def run(command):
            done = in_shell(command, slurm.inside)
            progress.append(done.stderr)
            until(lambda: not slurm.queue())
            return done.stdout

        run_page(CLUSTERS, run)
    (log,) = tmp_path.glob("daskdedup-*.log")
    assert f"rows     {files.ROWS}\n" in log.read_text()
    (dashboard,) = (block.text for block in blocks("docs/progress.md") if "ssh" in block.text)
    assert shape(dashboard) in shape(progress[0])


def test_migrating_gives_the_results_of_semdedup_and_curator(run_here):
    run_page(MIGRATING, run_here)
    semdedup = files.removed_inside_clusters(0.05, last_first=False)
    assert Path("kept.txt").read_text().split() == [i for i in files.IDS if i not in semdedup]
    table = pq.read_table("table.parquet").to_pylist()
    for eps in (0.1, 0.05, 0.01):
        removed = {row["id"] for row in table if not row[f"keep_{eps}"]}
        assert removed == files.removed_inside_clusters(eps, last_first=False)

    curator = files.removed_inside_clusters(0.05, last_first=True)
    assert curator != semdedup
    assert set(pq.read_table("same")["id"].to_pylist()) == curator
    duplicates = pq.read_table("duplicates")
    assert duplicates.column_names == ["id"]
    assert len(duplicates) > len(curator)
    left = Path("deduplicated/0.jsonl").read_text()
    assert {i for i in files.IDS if i not in left} == set(duplicates["id"].to_pylist())
