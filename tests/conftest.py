"""Execution tests run on the GPU if there is one, else on the simulator.

Either way the IR is verified as it is compiled, and NVRTC compiles every kernel.
"""

import functools
import gc
import os

import pytest

from fuser_mlir import pipeline
from fuser_mlir.lowering.build_loops import BuildLoopsPass
from fuser_mlir.runtime.backends.simulator import SimulatorBackend
from fuser_mlir.runtime.cuda.batch_launch import batch_kernel
from fuser_mlir.runtime.cuda.driver import gpu_count
from fuser_mlir.runtime.cuda.nvrtc import compile_cubin
from fuser_mlir.runtime.execution import compiler
from fuser_mlir.runtime.plans.plan_cache import forget_plans
from fuser_mlir.scheduling.auto_schedule import ApplyChoicesPass
from fuser_mlir.scheduling.common.scheduler import Refusal
from fuser_mlir.scheduling.schedulers.block_product import BlockProductScheduler
from fuser_mlir.scheduling.segmentation.extraction import SegmentPass

os.environ["FUSER_CACHE_DIR"] = ""  # no disk cache, here or in the processes that tests start
os.environ["FUSER_COMPILE_HELPERS"] = "0"  # they would not see what tests patch

_TESTS_OF_PASSES = {"campaigns", "lowering", "rewrites"}
_STAGE_ENDS = (SegmentPass, ApplyChoicesPass, BuildLoopsPass)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through the modules of torch, JAX and transformers


@pytest.fixture(autouse=True)
def _compile_anew():
    forget_plans()


def _run_and_verify_stages(module, passes):
    for pass_ in passes:
        is_end = isinstance(pass_, _STAGE_ENDS) or pass_ is passes[-1]
        pipeline.run_passes(module, [pass_], verify=is_end)


@pytest.fixture(autouse=True)
def _verify_stages_only(request):
    """To verify after every pass everywhere would add a quarter to the suite's time on the CPU."""
    folders = request.path.relative_to(request.config.rootpath).parts
    with pytest.MonkeyPatch.context() as patch:
        if _TESTS_OF_PASSES.isdisjoint(folders) and not gpu_count():
            patch.setattr(compiler, "run_passes", _run_and_verify_stages)
        yield


@pytest.fixture(autouse=True, scope="session")
def _check_every_stage():
    simulate = SimulatorBackend.launcher

    def compile_and_simulate(backend, kernel, slots, sizes):
        compile_cubin(kernel.source, backend.device.arch)
        return simulate(backend, kernel, slots, sizes)

    simulate_batch = SimulatorBackend.batch_launchers

    def compile_and_simulate_batch(backend, launches, sizes):
        kernel, _ = batch_kernel(launches[0].kernel, len(launches))
        compile_cubin(kernel.source, backend.device.arch)
        return simulate_batch(backend, launches[::-1], sizes)  # their order must not matter

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SimulatorBackend, "batch_launchers", compile_and_simulate_batch)
        patch.setattr(SimulatorBackend, "launcher", compile_and_simulate)
        patch.setattr(compiler, "run_passes", functools.partial(pipeline.run_passes, verify=True))
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_count():
        pytest.skip("needs a GPU")


@pytest.fixture
def torch():
    """torch, seeded. Afterwards its cached memory goes back, for tests in other processes."""
    import torch

    torch.manual_seed(0)
    yield torch
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


@pytest.fixture
def library_products(monkeypatch):
    """Leaves small products to the library, although a kernel would save a launch."""
    monkeypatch.setattr(BlockProductScheduler, "propose", lambda *_: Refusal("it is ruled out"))
