import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import WorkerPlugin

import daskdedup
from daskdedup.execute.clusters.local import local_client
from daskdedup.execute.resources import Resources
from daskdedup.results.status import status
from daskdedup.store.units import Output
from tests.cases import assert_same, decisions, embeddings, snapshot, write_parquet
from tests.pipeline.crashing import FINELY, OPTIONS, STAGES, before_each_mark, stage_of
from tests.tuning import Tuning

ROWS = 4000


def write_input(path, seed=0):
    columns = {"id": [f"doc-{n}" for n in range(ROWS)], "label": np.arange(ROWS) % 2}
    return write_parquet(path, embeddings(ROWS, seed=seed), 1024, **columns)


def dedup(source, folder, client, **changes):
    pipeline = daskdedup.read(source).dedup(**{**OPTIONS, **changes})
    return pipeline.run(folder, client=client, progress=False)


@pytest.fixture(autouse=True)
def finely(tune):
    """A resumed run skips stages; `undisturbed` shows that each of these takes effect."""
    tune.unchecked(**FINELY)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_input(tmp_path_factory.mktemp("input") / "in.parquet")


@pytest.fixture(scope="module")
def undisturbed(source, client):
    with Tuning() as tune:
        tune(**FINELY)
        run = dedup(source, source.parent / "run", client)
    assert set(run.summary["seconds"]) >= set(STAGES)
    return run


@pytest.fixture
def expected(undisturbed):
    return decisions(undisturbed)


@pytest.fixture
def finished(undisturbed, tmp_path):
    return Path(shutil.copytree(undisturbed.path, tmp_path / "run"))


@pytest.fixture
def worked(tune):
    """The stage of each unit that gets done."""
    stages = []
    before_each_mark(lambda output: stages.append(stage_of(output)), tune)
    return stages


def stop_at(stage, tune):
    def action(output):
        if stage_of(output) == stage:
            raise daskdedup.DaskdedupError("stopped")

    before_each_mark(action, tune)
    return pytest.raises(daskdedup.DaskdedupError, match="stopped")


def crashing(*arguments):
    return [sys.executable, "-m", "tests.pipeline.crashing", *map(str, arguments)]


@pytest.mark.parametrize(
    "faults",
    [
        [("regroup", "SIGKILL"), ("search", "SIGINT")],
        [(stage, "SIGKILL") for stage in STAGES],
    ],
)
@pytest.mark.system
def test_a_killed_driver_resumes_and_repeats_no_finished_unit(source, expected, tmp_path, faults):
    folder, log = tmp_path / "run", tmp_path / "log"
    for fault in [*faults, ()]:
        marks = {str(p.relative_to(folder / "stages")) for p in folder.glob("stages/*/done/[0-9]*")}
        log.write_text("")
        ended = subprocess.run(
            crashing(source, folder, log, *fault), capture_output=True, text=True
        )
        assert (
            ended.returncode == {"SIGKILL": -9, "SIGINT": 130, None: 0}[fault[1] if fault else None]
        )
        assert "Traceback" not in ended.stderr
        assert not marks & set(log.read_text().split())
        if fault:
            state = status(folder, verifying=True)
            assert (state["state"], state["damaged"]) == ("interrupted", [])
            assert fault[0] in [stage["name"] for stage in state["stages"]]
    assert_same(decisions(daskdedup.open_run(folder)), expected)
    assert not [*folder.glob("stages/search-*"), *folder.glob("stages/regroup-*")]
    assert not list(folder.rglob("*.partial"))


class DieOnceInEachStage(WorkerPlugin):
    def __init__(self, folder):
        self.folder = folder

    def setup(self, worker):
        def action(output):
            try:
                (self.folder / stage_of(output)).touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), 9)

        # The size of a leaf is read on the worker, and decides which pairs are compared.
        (tune := Tuning()).unchecked(**FINELY)
        before_each_mark(action, tune)


@pytest.mark.system
def test_a_worker_killed_in_every_stage_changes_nothing(source, expected, tmp_path):
    (tmp_path / "deaths").mkdir()
    with local_client(Resources(2, 1, 2 * 10**9), processes=True) as (client, _):
        client.register_plugin(DieOnceInEachStage(tmp_path / "deaths"))
        run = dedup(source, tmp_path / "run", client)
    on_workers = set(STAGES) - {"pack", "calibrate"}  # The driver notes those two itself.
    assert {path.name for path in (tmp_path / "deaths").iterdir()} >= on_workers
    assert_same(decisions(run), expected)


@pytest.mark.system
def test_a_full_disk_is_one_message_and_the_run_goes_on_once_there_is_room(
    source, expected, tmp_path
):
    disk, log = tmp_path / "disk", tmp_path / "log"
    disk.mkdir()
    steps = [
        ["mount", "-t", "tmpfs", "-o", "size=40m", "none", disk],
        crashing(source, disk / "run", log, "regroup", "full"),
        ["rm", disk / "ballast"],
        crashing(source, disk / "run", log),
        ["cp", "-r", disk / "run", tmp_path / "run"],
    ]
    script = "".join(f"{shlex.join(map(str, step))} >&2; echo $?; " for step in steps)
    ended = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    assert ended.stdout.split() == ["0", "1", "0", "0", "0"], ended.stderr
    assert "make room" in ended.stderr
    assert "Traceback" not in ended.stderr
    assert_same(decisions(daskdedup.open_run(tmp_path / "run")), expected)


@pytest.mark.system
def test_every_unit_writes_the_same_bytes_twice(source, client, expected, tmp_path, tune):
    def twice(folder, unit, work, *needed):
        first, second = Output(folder, unit), Output(folder, unit)
        mark = first.finish(work(first, *needed))
        assert second.finish(work(second, *needed)) == mark
        return mark

    tune(ensure_unit=twice)
    assert_same(decisions(dedup(source, tmp_path / "run", client)), expected)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 0x10
    path.write_bytes(data)


HARMS = [truncate, flip, Path.unlink]


def one_file_of_each_kind(folder):
    """From each folder of chunks, records or marks, its last file."""
    files = [p for p in sorted(folder.glob("stages/*/*/*")) if p.name != "zarr.json"]
    return list({path.parent: path for path in files}.values())


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.system
def test_verify_names_each_damaged_chunk_and_a_rerun_rebuilds_it(
    source, client, expected, finished, harm
):
    assert status(finished, verifying=True)["damaged"] == []
    files = [path for path in one_file_of_each_kind(finished) if path.parent.name != "done"]
    files += [next(finished.glob("stages/ingest-*/vectors/zarr.json"))]
    for path in files:
        harm(path)
    damaged = status(finished, verifying=True)["damaged"]
    assert {message.split(" ")[0] for message in damaged} == set(map(str, files))
    with pytest.raises(daskdedup.DamageError, match="stages/merge-"):
        decisions(daskdedup.open_run(finished))
    with pytest.raises(daskdedup.DamageError, match=r"vectors/c\.3\.0"):
        daskdedup.open_run(finished).vectors.compute(scheduler="sync")
    harm(finished / "manifest.json")
    assert_same(decisions(dedup(source, finished, client)), expected)
    assert status(finished, verifying=True)["damaged"] == []


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.system
def test_damaged_scratch_and_marks_are_rebuilt_on_resume(source, client, expected, tmp_path, harm):
    with Tuning() as tune, stop_at("merge", tune):
        dedup(source, tmp_path / "run", client)
    for path in one_file_of_each_kind(tmp_path / "run"):
        harm(path)
    assert_same(decisions(dedup(source, tmp_path / "run", client)), expected)


def test_damage_during_a_run_is_an_error_that_names_the_chunk(source, client, tmp_path, tune):
    def action(output):
        if stage_of(output) == "pack":
            flip(next(tmp_path.glob("run/stages/ingest-*/vectors/c.1.0")))

    before_each_mark(action, tune)
    with pytest.raises(daskdedup.DamageError, match=r"vectors/c\.1\.0 fails its checksum"):
        dedup(source, tmp_path / "run", client)


def test_a_chunk_from_another_place_is_noticed(finished):
    first, second = sorted(finished.glob("stages/ingest-*/vectors/c.[01].0"))
    shutil.copy(first, second)
    assert [str(second)] == [m.split(" ")[0] for m in status(finished, verifying=True)["damaged"]]


@pytest.mark.system
def test_a_rerun_does_nothing_and_a_new_eps_reuses_ingest_and_kmeans(
    source, client, finished, worked
):
    dedup(source, finished, client)
    assert worked == []
    dedup(source, finished, client, eps=0.05)
    assert "search" in worked
    assert not {"ingest", "sample", "kmeans", "assign"} & set(worked)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"keep": "easy"},
        {"within": None},
        {"clusters": 9},
        {"search": "cluster"},
        {"recall": 0.9999},
    ],
)
@pytest.mark.system
def test_changed_options_reuse_no_stale_work(source, client, expected, finished, tmp_path, change):
    found = decisions(dedup(source, finished, client, **change))
    assert_same(found, decisions(dedup(source, tmp_path / "fresh", client, **change)))
    # On some processors the default recall may leave nothing more to find.
    assert "recall" in change or (found["duplicate_of"] != expected["duplicate_of"]).any()


def test_changed_input_is_noticed_even_with_its_size_and_date_kept(client, tmp_path):
    path, pipeline = tmp_path / "in.npy", daskdedup.read(tmp_path / "in.npy").dedup()
    kept = []
    for vectors in (np.eye(4), np.ones((4, 4))):
        np.save(path, vectors)
        os.utime(path, (0, 0))
        kept.append(pipeline.run(tmp_path / "run", client=client, progress=False).summary["kept"])
    assert kept == [4, 1]


@pytest.mark.system
def test_a_result_stays_readable_until_its_replacement_is_complete(
    client, expected, finished, tmp_path, tune
):
    with stop_at("merge", tune):
        dedup(write_input(tmp_path / "other.parquet", seed=1), finished, client)
    assert_same(decisions(daskdedup.open_run(finished)), expected)


@pytest.mark.system
def test_status_shows_progress_and_a_second_run_is_refused(source, client, tmp_path, tune):
    folder, seen = tmp_path / "run", []

    def action(output):
        if stage_of(output) == "tune":
            seen.append(status(folder, verifying=False))
            with pytest.raises(daskdedup.InputError, match=f"in use by process {os.getpid()}"):
                dedup(source, folder, client)

    before_each_mark(action, tune)
    dedup(source, folder, client)
    assert seen[0]["state"] == "running"
    assert seen[0]["stages"][-3:] == [
        {"name": "assign", "done": 4, "units": 4},
        {"name": "priority", "done": 2, "units": 2},
        {"name": "tune", "done": 0, "units": 1},
    ]
    assert status(folder, verifying=False)["state"] == "complete"


def test_a_newer_format_is_refused_and_left_alone(source, client, finished):
    manifest = json.loads((finished / "manifest.json").read_text())
    (finished / "manifest.json").write_text(json.dumps({**manifest, "daskdedup_format": 99}))
    before = snapshot(finished)
    for use in (daskdedup.open_run, lambda folder: dedup(source, folder, client)):
        with pytest.raises(daskdedup.InputError, match="upgrade daskdedup"):
            use(finished)
    assert snapshot(finished) == before


def test_a_changed_manifest_is_damage(finished):
    path = finished / "manifest.json"
    path.write_text(path.read_text().replace('"kept": ', '"kept": 1'))
    with pytest.raises(daskdedup.DamageError, match=r"manifest\.json is damaged"):
        daskdedup.open_run(finished)
    assert len(status(finished, verifying=True)["damaged"]) == 1


@pytest.mark.system
def test_a_folder_whose_top_files_are_emptied_is_still_resumed(source, client, finished, worked):
    for name in ("manifest.json", "zarr.json"):
        (finished / name).write_text("")
    assert dedup(source, finished, client).rows == ROWS
    assert worked == []
    dedup(source, finished, client, eps=0.05)
    assert "search" in worked


def test_an_earlier_result_does_not_count_as_free_disk(client, finished, tmp_path, monkeypatch):
    other, before = write_input(tmp_path / "other.parquet", seed=1), snapshot(finished)
    usage = shutil.disk_usage(finished)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=300_000))
    with pytest.raises(daskdedup.InputError, match="make room"):
        dedup(other, finished, client)
    assert snapshot(finished).items() >= before.items()
