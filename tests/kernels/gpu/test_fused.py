"""Triton reads TRITON_INTERPRET as it loads, so the interpreter gets a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import triton
from triton.backends.compiler import GPUTarget

from daskdedup.kernels import reference
from daskdedup.kernels.backend import gpu_count
from daskdedup.kernels.gpu import choice, closest, closest_fused, fused, trial
from daskdedup.kernels.gpu.devices import torch_device
from daskdedup.kernels.gpu.memory import Engine
from daskdedup.kernels.gpu.operands import DEPTH
from daskdedup.kernels.gpu.tiles import BATCHED, Scorer
from daskdedup.kernels.search import triangular_max
from tests.cases import embeddings
from tests.kernels.gpu import searches

# Bytes that one block may have: on sm_86 and sm_89, on sm_80, and on sm_90 and sm_100.
SHARED_SMALL, SHARED = 99 * 1024, {80: 163 * 1024, 90: 227 * 1024, 100: 227 * 1024}
# Each generation's product on tensor cores. The allowance counts on its sums being float32.
PRODUCTS = {
    80: r"mma\.sync\S*f32\.f16\.f16",
    90: r"wgmma\.mma_async\S*f32\.f16\.f16",
    100: r"tcgen05\.mma\S*kind::f16",
}


def assert_right(engine):
    trial.check(engine)
    kernels, vectors = trial.as_backend("fused", engine), embeddings(1100, 130)
    for given in [(vectors, 0.1, None), (vectors[:200], 0.2, vectors[200:])]:
        searches.assert_equal(triangular_max(*given, kernels), reference.triangular_max(*given))
    close = searches.misleading(300)
    found = triangular_max(close, 0.1, kernels=kernels)
    searches.assert_equal(found, reference.triangular_max(close, 0.1))
    searches.assert_scans_alike(kernels, vectors, cells=9, labels=3, probes=True, eps=0.3)
    searches.assert_scans_alike(kernels, searches.ties(1100))
    searches.assert_scans_alike(kernels, searches.flood(1100, 2e-3))
    searches.assert_assigns_alike(kernels, vectors[:300], embeddings(700, 130, seed=1))


def assert_right_on_codes(engine):
    kernels, vectors = trial.as_backend("fused", engine), embeddings(1100, 130)
    searches.assert_routes_alike(kernels, searches.coded(vectors[:300])[0], [1, 70])
    searches.assert_nominates_alike(kernels, *searches.coded(vectors, effort=1))
    bins = searches.binned([900, 200], labels=9, roles=(0.1, 0.3, 0.3, 0.3))
    searches.assert_nominates_alike(kernels, *searches.coded(searches.ties(1100)), bins)


def interpreted():
    engines = list(choice.fused(torch_device("cpu")))
    assert len(engines) == len(fused.SHAPES)
    # Warps and stages mean nothing to the interpreter.
    for engine in {block: e for (block, *_), e in zip(fused.SHAPES, engines, strict=True)}.values():
        assert_right(engine)
    assert_right_on_codes(engines[0])


@pytest.mark.system
def test_the_kernel_equals_the_reference_under_the_interpreter():
    code = "from tests.kernels.gpu.test_fused import interpreted; interpreted()"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def compiled(shape, capability):
    """Compile for the types that a real launch passes, aligned as a real launch finds them."""
    given = []

    def peaks(device, launch, room):
        given.extend(fused.arguments(device, launch))
        raise InterruptedError

    with pytest.raises(InterruptedError):
        trial.check(Engine(torch_device("cpu"), Scorer(fused.GROUP, peaks)))
    block, warps, stages = shape
    constants = {"GROUP": fused.GROUP, "BLOCK": block, "DEPTH": DEPTH}
    return compile_for(capability, fused.kernel, given, constants, fused.options(warps, stages))


def compile_for(capability, kernel, given, constants, options):
    types = [*map(triton.runtime.jit.mangle_type, given), *["constexpr"] * len(constants)]
    special = [n for n in range(len(given)) if not kernel.params[n].do_not_specialize]
    source = triton.compiler.ASTSource(
        kernel,
        dict(zip(kernel.arg_names, types, strict=True)),
        constants,
        {(n,): [["tt.divisibility", 16]] for n in special},
    )
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


@pytest.mark.system
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("shape", fused.SHAPES, ids=str)
@pytest.mark.parametrize("capability", PRODUCTS)
def test_the_kernel_compiles_to_tensor_core_code_that_fits_the_card(
    shape, capability, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = compiled(shape, capability)
    assert kernel.asm["cubin"]
    assert re.search(PRODUCTS[capability], kernel.asm["ptx"])
    assert "cp.async" in kernel.asm["ptx"]
    small = shape == fused.SHAPES[0] and capability == 80
    assert kernel.metadata.shared <= (SHARED_SMALL if small else SHARED[capability])


@pytest.mark.system
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("most", [1, 4, 8])
@pytest.mark.parametrize("capability", PRODUCTS)
def test_the_kernel_for_codes_compiles_to_tensor_core_code(most, capability, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    given = []

    def noting(device, visits, *rest):
        given[:] = closest_fused.arguments(device, visits, most)
        return closest.batched(device, visits, *rest)

    trial.check(Engine(torch_device("cpu"), BATCHED, noting))
    constants = {"MOST": most, **closest_fused.CONSTANTS}
    kernel = compile_for(capability, closest_fused.kernel, given, constants, closest_fused.OPTIONS)
    assert re.search(r"mma\S*(s32\.s8\.s8|kind::i8)", kernel.asm["ptx"])
    assert kernel.metadata.shared <= SHARED_SMALL


def test_the_arrays_that_the_kernel_for_codes_is_compiled_to_find_aligned_always_are():
    unaligned = set()

    def noting(device, visits, most, room):
        given = closest_fused.arguments(device, visits, most)[:-2]
        for parameter, array in zip(closest_fused.kernel.params, given, strict=False):
            if array.data_ptr() % 16 and not parameter.do_not_specialize:
                unaligned.add(parameter.name)
        return closest.batched(device, visits, most, room)

    kernels = trial.as_backend("noting", Engine(torch_device("cpu"), BATCHED, noting))
    searches.assert_nominates_alike(kernels, *searches.coded(embeddings(1101, 16)))
    assert not unaligned


@pytest.mark.gpu
@pytest.mark.skipif(not gpu_count(), reason="needs a GPU")
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_kernel_equals_the_reference_on_a_card():
    engines = list(choice.fused(torch_device("cuda")))
    assert engines
    for engine in engines:
        assert_right(engine)
    assert_right_on_codes(engines[0])
