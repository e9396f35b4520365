import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "recipes/benchmarks/embedding.py"


@pytest.mark.system
def test_the_default_image_model_gives_the_plain_loops_vectors():
    # The benchmark fails if the vectors differ.
    line = [sys.executable, BENCHMARK, "images", "--images", "4"]
    assert "daskdedup embed" in subprocess.check_output(line, text=True)
