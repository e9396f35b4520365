import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "recipes/benchmarks/gpu.py"


@pytest.mark.system
def test_the_benchmark_reports_both_goals_when_tried_without_a_card():
    small = ["--device", "cpu", "--rows", "1200", "--width", "64", "--peak", "1"]
    printed = subprocess.check_output([sys.executable, SCRIPT, *small], text=True)
    cells = [line.split("|") for line in printed.splitlines() if line.startswith("|")]
    figures = {line[1].strip(): line[2] for line in cells}
    for name in ("SemDeDup, float32", "torch tiles", "Times SemDeDup's speed"):
        assert float(figures[name]) > 0
    assert 0 <= float(figures["Share of the peak"]) < 1
