"""Defines the systems that are compared, each with default settings and static shapes."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.namespaces import jax_namespace
from benchmarks.programs import Program
from benchmarks.turns import Turns
from benchmarks.workloads import Workload, build

Call = Callable[..., Any]


class System:
    """Describes a system under test. This base class runs eager PyTorch."""

    module = "torch"
    """The system needs this module to be installed."""
    runs_on_torch = True
    """If the system uses torch's allocator and streams, torch can measure it."""

    def __init__(self, turns: Turns) -> None:
        self.api, self.turns = importlib.import_module(self.module), turns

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

    def forget(self) -> None:
        """Drops what earlier cases left behind."""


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

    module = "fuser_mlir.torch_backend"
    _library = True

    def program(self, case: Program, library: bool) -> tuple[Call, Call]:
        self._library = library
        return super().program(case, library)

    def compiled(self, function: Call) -> Call:
        return torch.compile(function, dynamic=False, backend=self._compile)

    def forget(self) -> None:
        torch.compiler.reset()

    def _compile(self, graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Call:
        with self.turns.lent():
            return self.api.backend(graph, inputs, options={"library": self._library})


class Inductor(TorchCompileBackend):
    module = "triton"

    def __init__(self, turns: Turns) -> None:
        super().__init__(turns)
        importlib.import_module("torch._inductor.compile_fx")

    def _compile(self, graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Call:
        """Compiles with the default backend, which needs the GPU only later, to pick kernels."""
        with self.turns.lent():
            return torch._dynamo.lookup_backend("inductor")(graph, inputs)


class Xla(System):
    module = "jax"
    runs_on_torch = False

    def __init__(self, turns: Turns) -> None:
        super().__init__(turns)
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
    "jit": Jit,
    "nvfuser": NvFuser,
    "inductor": Inductor,
    "xla": Xla,
    "eager": System,
    "expert": Expert,
}
