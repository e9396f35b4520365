"""The jobs that are shown as waiting."""

from types import SimpleNamespace

from daskdedup.execute.clusters.slurm.jobs import Jobs
from daskdedup.execute.clusters.slurm.scripts import Places

PROGRAMS = {
    "sbatch": 'echo >> "$0.count"; wc -l < "$0.count"',
    "squeue": "echo '1|PENDING|Resources|'; echo '2|PENDING|Resources|'",
}


def test_a_job_stops_waiting_when_its_worker_connects_and_not_at_the_next_squeue(
    tmp_path, monkeypatch
):
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "worker.sh").touch()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    jobs = Jobs(Places(*[str(tmp_path)] * 3), 2, 1, print)
    for _ in "submit", "look":
        jobs._attempt()
    assert jobs.waiting() == {"pending (Resources)": 2}
    jobs.add_worker(SimpleNamespace(workers={"here": SimpleNamespace(name="2-0")}), "here")
    assert jobs.waiting() == {"pending (Resources)": 1}
