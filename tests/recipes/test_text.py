import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

RECIPE = Path(__file__).parents[2] / "recipes/text.py"


@pytest.mark.system
def test_a_stopped_training_ends_with_the_weights_of_one_that_never_stopped(tmp_path):
    def run(*more):
        options = ["--rows", "300", "--steps", "30", "--out", tmp_path, *more]
        output = subprocess.check_output([sys.executable, RECIPE, *options], text=True)
        return output, torch.load(tmp_path / "checkpoint.pt", weights_only=True)

    output, whole = run()
    kept = re.findall(r"(\d+) of 300 texts kept", output)
    assert [150 < int(count) < 300 for count in kept] == [True, True]
    assert float(re.findall(r"step 30: ([\d.]+) bits", output)[0]) < 5
    (tmp_path / "checkpoint.pt").unlink()
    assert run("--stop", "13")[1]["step"] == 13
    output, resumed = run()
    assert "Resuming after step 13" in output
    torch.testing.assert_close(resumed["model"], whole["model"], rtol=0, atol=0)
