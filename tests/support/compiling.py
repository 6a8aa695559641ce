"""torch.compile with our backend: on CUDA tensors if there is a GPU, else on the simulator."""

import torch

from fuser_mlir.torch_backend import Report, backend

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def compiled(function, *, dynamic=False, **options):
    """The compiled function, and the report that it fills."""
    torch.compiler.reset()
    report = Report()
    options = {"report": report, **options}
    return torch.compile(function, backend=backend, dynamic=dynamic, options=options), report


def left_to_torch(report):
    return {left.op: left.reason for graph in report.graphs for left in graph.left}


def fusion_calls(graph):
    return sum(fusion.calls for fusion in graph.fusions)


def randn(*shape, dtype=torch.float32, **options):
    return torch.randn(*shape, dtype=dtype, device=DEVICE, **options)
