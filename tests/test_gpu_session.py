import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

# All that the tests use, beyond the core dependencies, pytest and torch.
ABSENT = (
    "accelerate av datasets faiss hypothesis lightning markdown_it moto pandas pillow_heif "
    "playwright s3fs safetensors scipy semhash sentence_transformers transformers webdataset"
)


def collected(marks, absent=""):
    """The tests in order, and all that pytest printed, with no plugin and without some packages."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))"
    line = [sys.executable, "-c", f"{hide}; import pytest; sys.exit(pytest.main())", "-m", marks]
    line += ["--collect-only", "-q", *["--disable-plugin-autoload"] * bool(absent)]
    done = subprocess.run(line, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return re.findall(r"^tests/\S+::.*", done.stdout, re.MULTILINE), done.stdout


@pytest.mark.system
def test_every_gpu_test_is_found_without_the_test_packages_and_the_kernel_comes_first():
    bare, _ = collected("gpu", ABSENT)
    # In brackets it is an ordinary selection, which imports every file.
    assert sorted(bare) == sorted(collected("(gpu)")[0])
    assert "test_fused.py" in bare[0]
    assert "cupy" in bare[-1]


@pytest.mark.system
def test_without_dask_the_kernels_are_still_tested_and_the_rest_names_it():
    bare, printed = collected("gpu", "dask distributed zarr")
    assert any("test_fused.py" in test for test in bare)
    assert re.search(r"SKIPPED.*test_cuda.py.*needs dask", printed)


@pytest.mark.parametrize(("marks", "outcome"), [("gpu", "skipped"), ("gpu or system", "failed")])
def test_a_missing_package_skips_a_test_only_in_that_session(pytester, marks, outcome):
    pytester.makeini("[pytest]\nmarkers = gpu")
    pytester.makepyfile(
        """
        import pytest
        pytestmark = pytest.mark.gpu
        def test_theirs(): import absent_package.part
        def test_ours(): import daskdedup.absent_module
        """
    )
    result = pytester.runpytest_inprocess("-p", "tests.gpu_session", "-m", marks)
    result.assert_outcomes(**Counter([outcome, "failed"]))
    assert ("needs absent_package" in result.stdout.str()) == (outcome == "skipped")
