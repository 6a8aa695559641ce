"""Compiles the benchmarks' kernels for each generation of GPU, and checks them against its limits.

    python -m tests.campaigns.architectures [DEVICE ...]

The cases have their real sizes. Nothing runs, so their tensors hold no values.
"""

import sys
from contextlib import contextmanager
from functools import partial
from unittest import mock

import torch

import fuser_mlir
from benchmarks.measures import PROGRAM_SUITES
from benchmarks.workloads import WORKLOADS, build
from fuser_mlir.runtime.backends import simulator
from fuser_mlir.runtime.calls import placement
from fuser_mlir.runtime.cuda.nvrtc import compile_cubin
from fuser_mlir.target.device import DEVICES
from fuser_mlir.torch_backend.rules import contractions

GPUS = [name for name in DEVICES if name != "tiny"]


def empty(make):
    with torch.device("meta"):
        return [
            torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cpu") for x in make()
        ]


def run_fusion(workload, shape):
    inputs = empty(partial(workload.inputs, *shape))
    build(fuser_mlir, workload, inputs).execute(inputs, device="simulator")


def run_program(program):
    inputs = empty(program.inputs)
    for position, x in enumerate(inputs):
        x.requires_grad_(
            program.trains and x.is_floating_point() and position not in program.constants
        )
    torch.compiler.reset()
    result = torch.compile(program.function, backend="fuser_mlir", dynamic=False)(*inputs)
    if program.trains:
        result.backward(torch.empty_like(result))


CASES = {
    f"{name} {shape}": partial(run_fusion, workload, shape)
    for name, workload in WORKLOADS.items()
    for shape in workload.shapes
} | {
    name: partial(run_program, program)
    for suite in ("programs", "products", "decode", "attention")
    for name, program in PROGRAM_SUITES[suite].items()
}


@contextmanager
def planning_for(device):
    """Makes the simulator stand for a GPU, and only list the kernels that it is given."""
    kernels = {}

    def skip(*_):
        return lambda slots: None

    def note(backend, kernel, slots, sizes):
        kernels[kernel.source] = kernel
        return skip()

    with (
        mock.patch.multiple(placement, DEFAULT_DEVICE=device, _default=lambda: ("simulator", None)),
        mock.patch.object(contractions, "DEFAULT_DEVICE", device),
        mock.patch.object(simulator, "_unwrap", lambda _, x: getattr(x, "array", x)),
        mock.patch.multiple(
            simulator.SimulatorBackend, launcher=note, library_caller=skip, max_multiplications=0
        ),
    ):
        yield kernels


def check(case, gpu):
    """Returns how many kernels the case has."""
    device = DEVICES[gpu]
    with planning_for(device) as kernels:
        CASES[case]()
    for kernel in kernels.values():
        binary = compile_cubin(kernel.source, device.arch)
        assert kernel.threads <= device.max_threads, kernel.name
        assert kernel.threads * binary.registers <= device.registers, kernel.name
        assert kernel.shared_bytes <= device.shared_bytes, kernel.name
        assert kernel.cluster <= device.max_cluster, kernel.name
    return len(kernels)


if __name__ == "__main__":
    failures = 0
    for gpu in sys.argv[1:] or GPUS:
        for case in CASES:
            try:
                print(f"{gpu}, {case}: {check(case, gpu)} kernels", flush=True)
            except Exception as error:
                failures += 1
                print(f"{gpu}, {case}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    sys.exit(bool(failures))
