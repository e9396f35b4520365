import os
import shutil
import subprocess
import sys
from pathlib import Path

import daskdedup

KERNEL = "from daskdedup.kernels.compiling import compiled\n{}\n@compiled\ndef {}():\n    return {}"
CALL = "from daskdedup.kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"


def test_compiled_kernels_are_reused_until_an_upgrade_changes_one_that_they_call(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(
        Path(daskdedup.__file__).parent, tmp_path / "daskdedup", ignore=skipped
    )
    imports = "from daskdedup.kernels.inner import inner"
    (package / "kernels/outer.py").write_text(KERNEL.format(imports, "outer", "inner()"))

    def result_and_hits(value):
        (package / "kernels/inner.py").write_text(KERNEL.format("", "inner", value))
        environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
        line = [sys.executable, "-B", "-c", CALL]
        return subprocess.check_output(line, cwd=tmp_path, env=environment, text=True).strip()

    assert [result_and_hits(value) for value in (7, 7, 80)] == ["7 0", "7 1", "80 0"]
