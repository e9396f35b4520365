"""The GPU benchmarks work, as far as they can without a card."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[3] / "recipes/benchmarks"
pytestmark = pytest.mark.system


def printed(script, *flags, **environment):
    line = [sys.executable, SCRIPTS / script, *map(str, flags)]
    return subprocess.check_output(line, text=True, env=os.environ | environment)


def cells(text):
    lines = (line.strip("|").split("|") for line in text.splitlines() if line.startswith("|"))
    return [[cell.strip().replace(",", "") for cell in line] for line in lines]


def test_the_kernels_benchmark_reports_both_goals():
    text = printed("gpu_kernel.py", "--device", "cpu", "--rows", 1200, "--width", 64, "--peak", 1)
    figures = {line[0]: line[1] for line in cells(text)}
    for name in ("SemDeDup float32", "torch tiles", "Times SemDeDup's speed"):
        assert float(figures[name]) > 0
    assert 0 <= float(figures["Share of the peak"]) < 1


def test_whole_runs_are_compared_and_the_cards_readings_are_averaged(tmp_path):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 20; echo [N/A]; echo 60\n")
    tool.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    text = printed("gpu.py", "--device", "numpy", "--rows", 2000, "--exact-rows", 1500, PATH=path)
    assert text.count("busy 40% of the time; the results agree") == 2
    assert "1,500 rows, search exact" in text


def test_the_stand_in_counts_each_stage_that_uses_the_card():
    counted = [line for line in cells(printed("gpu_estimate.py", "--rows", 5000)) if len(line) == 7]
    launches = {line[0]: int(line[1]) for line in counted[2:]}
    assert {stage for stage, count in launches.items() if count} >= {
        "assign",
        "encode",
        "route",
        "search",
        "survey",
    }
