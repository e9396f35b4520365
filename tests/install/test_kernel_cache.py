import os
import shutil
import sys

import numba
import pytest

from daskdedup.kernels.compiling import _NEWEST_NUMBA
from tests.install.environments import ROOT, execute

KERNEL = "from daskdedup.kernels.compiling import compiled\n{}\n@compiled\ndef {}():\n    return {}"
CALL = "from daskdedup.kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"


@pytest.fixture
def call(tmp_path):
    """In a copy of the package, call a kernel that calls another; give its value and cache hits."""
    skipped = shutil.ignore_patterns("__pycache__")
    kernels = (
        shutil.copytree(ROOT / "daskdedup", tmp_path / "daskdedup", ignore=skipped) / "kernels"
    )
    imports = "from daskdedup.kernels.inner import inner"
    (kernels / "outer.py").write_text(KERNEL.format(imports, "outer", "inner()"))
    (tmp_path / "tmp").mkdir()

    def call(value):
        (kernels / "inner.py").write_text(KERNEL.format("", "inner", value))
        variables = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
        done = execute(sys.executable, "-B", "-c", CALL, cwd=tmp_path, variables=variables)
        return tuple(map(int, done.stdout.split()))

    return call


@pytest.mark.system
def test_compiled_kernels_are_reused_until_an_upgrade_changes_one_that_they_call(call):
    assert [call(7), call(7), call(80)] == [(7, 0), (7, 1), (80, 0)]


@pytest.mark.system
def test_an_install_that_takes_no_cache_leaves_it_to_the_users_home(call, tmp_path):
    (tmp_path / "daskdedup/kernels/__pycache__").touch()
    assert call(7) == (7, 0)
    assert any(tmp_path.glob("home/.cache/daskdedup/kernels-*/*/outer.*.nbi"))


def test_kernels_run_where_nothing_can_be_cached(call, tmp_path):
    for name in "daskdedup/kernels/__pycache__", "home", f"tmp/daskdedup-{os.geteuid()}":
        (tmp_path / name).touch()
    assert call(7) == (7, 0)


@pytest.mark.system
def test_a_cached_search_loads_without_numbas_compiler():
    search = (
        "import sys, numpy as np; from daskdedup.kernels.search import triangular_max;"
        "print(*triangular_max(np.eye(3)[[0, 1, 0]], 0.1)[1], 'scipy.linalg' in sys.modules)"
    )
    _, second = (execute(sys.executable, "-c", search, cwd=ROOT).stdout.split() for _ in range(2))
    assert second == ["-1", "-1", "0", str(numba.version_info.short > _NEWEST_NUMBA)]
