import re
import subprocess
import sys
from pathlib import Path

import pytest

RECIPE = Path(__file__).parents[2] / "recipes/contrastive.py"


@pytest.mark.system
def test_the_recipe_learns_with_a_plan_each_epoch_and_goes_on_from_its_checkpoint(tmp_path):
    def run(epochs):
        options = ["--rows", "1500", "--epochs", str(epochs), "--out", tmp_path]
        output = subprocess.check_output([sys.executable, RECIPE, *options], text=True)
        found = re.findall(r"^(.*epoch \d+): .*top-1 ([\d.]+)%", output, re.MULTILINE)
        return {name: float(top) for name, top in found}

    first, second = run(2), run(3)
    assert first["epoch 1"] > first["before epoch 0"] + 5
    assert list(second) == ["before epoch 2", "epoch 2"]
    assert second["before epoch 2"] == first["epoch 1"]
    assert len(list(tmp_path.glob("cover-seed0/plans/epoch-*.npz"))) == 3
