import re
import subprocess
import sys
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[2] / "recipes"


@pytest.mark.system
def test_the_recipe_trains_on_all_rows_the_kept_ones_and_as_many_at_random(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(RECIPES / "benchmarks")
    import corpora

    corpora.fashion_images()
    data = corpora.cache() / "dataset-fashion-mnist"
    options = ["--data", data, "--out", tmp_path, "--rows", "800", "--eps", "0.1", "--seeds", "0"]
    output = subprocess.check_output([sys.executable, RECIPES / "images.py", *options], text=True)
    found = re.findall(r"^(\w+) +(\d+) rows .* mean ([\d.]+)%", output, re.MULTILINE)
    rows = {arm: int(count) for arm, count, _ in found}
    assert rows["all"] == 800 > rows["kept"] == rows["random"] > 200
    assert all(float(accuracy) > 30 for *_, accuracy in found)
