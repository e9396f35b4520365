"""The CUDA extras, resolved for Linux from the index's metadata alone: they are gigabytes."""

import sys

import pytest

from tests.install.environments import ROOT, execute


@pytest.mark.system
@pytest.mark.parametrize("cuda", [12, 13])
def test_a_cuda_extra_brings_torch_triton_and_cupy_for_one_version_of_cuda(cuda):
    resolve = sys.executable, "-m", "uv", "pip", "compile", "--system-certs", "--no-header"
    target = "--python-platform", "x86_64-manylinux_2_28", "--python-version", "3.12"
    extras = "--extra", f"cuda{cuda}", "--extra", "embed"
    listed = execute(*resolve, *target, *extras, "--no-annotate", ROOT / "pyproject.toml").stdout
    versions = dict(line.split("==") for line in listed.splitlines())
    assert {"torch", f"cupy-cuda{cuda}x"} <= versions.keys()
    assert tuple(map(int, versions["triton"].split("."))) >= (3, 6)
    runtimes = (v for name, v in versions.items() if name.startswith("nvidia-cuda-runtime"))
    assert {int(version.partition(".")[0]) for version in runtimes} == {cuda}
