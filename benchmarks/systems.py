"""Defines the systems that are compared, each with static shapes."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.namespaces import jax_namespace
from benchmarks.programs import Program
from benchmarks.workloads import Workload, build

Call = Callable[..., Any]


class System:
    """Describes a system under test. This base class runs eager PyTorch."""

    module = "torch"
    """The system needs this module to be installed."""
    runs_on_torch = True
    """If the system uses torch's allocator and streams, torch can measure it."""
    workers = 1
    """This many processes share the system's cases."""

    def __init__(self) -> None:
        self.api = importlib.import_module(self.module)

    def prepare(self, workload: Workload, inputs: Sequence[torch.Tensor]) -> Call:
        """Returns a function that has not been compiled yet."""
        return self.compiled(workload.pytorch)

    def compiled(self, function: Call) -> Call:
        """Does the same for a plain PyTorch function."""
        return function

    def program(self, case: Program, library: bool) -> tuple[Call, Call]:
        """Returns a program's function, and the one that makes its inputs from the usual ones."""
        return self.compiled(case.function), lambda *inputs: inputs

    def native(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        return list(inputs)


class Expert(System):
    """Runs the specialised call of a library, for the programs that have one."""

    def program(self, case: Program, library: bool) -> tuple[Call, Call]:
        assert case.expert is not None
        return case.expert, case.repack


class FuserMlir(System):
    module = "fuser_mlir"

    def prepare(self, workload: Workload, inputs: Sequence[torch.Tensor]) -> Call:
        fd = build(self.api, workload, inputs)
        return lambda *arguments: fd.execute(arguments)


class Jit(System):
    """Runs a plain PyTorch function as a `jit` function, which is an op in eager mode."""

    module = "fuser_mlir"

    def compiled(self, function: Call) -> Call:
        return self.api.jit(function)


class NvFuser(FuserMlir):
    module = "nvfuser_direct"


class TorchCompileBackend(System):
    """Runs fuser-mlir behind torch.compile, on each workload as a PyTorch user writes it."""

    module, workers = "fuser_mlir.torch_backend", 2

    def program(self, case: Program, library: bool) -> tuple[Call, Call]:
        return self.compiled(case.function, library), lambda *inputs: inputs

    def compiled(self, function: Call, library: bool = True) -> Call:
        options: dict[str, Any] = {"library": library}
        return torch.compile(function, dynamic=False, backend=self.api.backend, options=options)


class Inductor(System):
    module, workers, mode = "triton", 4, "default"

    def __init__(self) -> None:
        super().__init__()
        importlib.import_module("torch._inductor.compile_fx")

    def compiled(self, function: Call) -> Call:
        return torch.compile(function, dynamic=False, mode=self.mode)


class TunedInductor(Inductor):
    workers, mode = 8, "max-autotune-no-cudagraphs"


class Xla(System):
    module = "jax"
    runs_on_torch = False

    def __init__(self) -> None:
        super().__init__()
        self.api.devices()

    def prepare(self, workload: Workload, inputs: Sequence[torch.Tensor]) -> Call:
        m = jax_namespace()
        return self.api.jit(lambda *arguments: workload.formula(m, *arguments))

    def native(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        narrow = [x.int() if x.dtype is torch.int64 else x for x in inputs]
        torch.cuda.synchronize()
        return [self.api.dlpack.from_dlpack(x) for x in narrow]


SYSTEMS: dict[str, type[System]] = {
    "fuser_mlir": FuserMlir,
    "backend": TorchCompileBackend,
    "baseline": FuserMlir,
    "jit": Jit,
    "nvfuser": NvFuser,
    "inductor": Inductor,
    "inductor_tuned": TunedInductor,
    "xla": Xla,
    "eager": System,
    "expert": Expert,
}
