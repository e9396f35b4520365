import pytest

from daskdedup.execute.clusters.slurm import directives


@pytest.mark.parametrize(
    ("exported", "line", "overruled"),
    [
        ("SBATCH_QOS=low", "-q high", True),
        ("SBATCH_QOS=high", "-q high", False),
        ("SBATCH_QOS=low", "-p gpu", False),
        ("SBATCH_PARTITION=cpu", "--part=gpu", True),
        ("SBATCH_TIMELIMIT=5", "--time-min=9", False),
        ("SBATCH_MEM_PER_GPU=1G", "--gpus=1 --mem=8G", True),
        ("SBATCH_MEM_BIND=local", "--mem=8G", False),
        ("SBATCH_ERROR=elsewhere", "--output=log", True),
        ("SBATCH_NO_REQUEUE=1", "--requeue", True),
        ("SBATCH_GPUS_PER_NODE=4", "--gres=gpu:1", True),
        ("SBATCH_GRES=gpu:4", "--gpus=1", True),
        ("SBATCH_GRES=tmp:9", "--gpus=1", False),
        ("SBATCH_GPU_BIND=closest", "--gpus=1", False),
        ("SBATCH_GPU_BIND=closest", "--mem=8G", True),
        ("SLURM_CLUSTERS=a", "-M b", True),
    ],
)
def test_a_script_overrules_the_variables_that_contradict_it(
    exported, line, overruled, monkeypatch
):
    name, value = exported.split("=")
    monkeypatch.setenv(name, value)
    assert (name in directives.overruled([line])) == overruled


@pytest.mark.parametrize("line", ["--clusters=a,b", "--cluster a,b", "-Ma,b", "--nice -M 'a,b'"])
def test_the_clusters_of_a_script_come_before_those_exported(line, monkeypatch):
    monkeypatch.setenv("SBATCH_CLUSTERS", "c")
    assert directives.clusters([line]) == ["a", "b"]
    assert directives.clusters(["--cluster-constraint=d"]) == ["c"]


def test_all_is_no_cluster_since_a_number_would_name_a_job_in_each():
    assert directives.clusters(["--clusters=all"]) == []
