"""What users see is what was recorded. `record.py` says how to renew the records."""

import difflib
import os
import subprocess
import sys
from pathlib import Path

import pytest

import daskdedup
from tests.recorded.scenarios import PORTABLE

HERE = Path(__file__).parent


@pytest.mark.system
@pytest.mark.timeout(900)
def test_every_scenario_gives_its_record(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(Path(daskdedup.__file__).parents[1])}
    subprocess.run([sys.executable, HERE / "record.py", tmp_path], env=environment, check=True)
    differences = []
    for name in (f"{scenario.__name__}.txt" for scenario in PORTABLE):
        recorded, found = (
            (folder / name).read_text("utf-8").splitlines()
            for folder in (HERE / "expected", tmp_path)
        )
        differences += difflib.unified_diff(recorded, found, f"expected/{name}", name, lineterm="")
        differences += [f"{name}: {line}" for line in found if "UNEXPECTED" in line]
    if differences:
        pytest.fail("\n".join(differences), pytrace=False)
