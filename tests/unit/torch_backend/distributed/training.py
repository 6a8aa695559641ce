"""Runs on each rank under torchrun. Compiled training must follow eager training of a twin."""

import copy
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from fuser_mlir.torch_backend import Report, backend

WIDTH = 512
"""A weight then fills the smallest bucket that DDP takes."""


def compiled(function, **settings):
    torch.compiler.reset()
    report = Report()
    return torch.compile(function, backend=backend, options={"report": report}, **settings), report


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH)

    def forward(self, x):
        return x + self.norm(self.linear(x)).tanh()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Block(), Block()

    def forward(self, x):
        return self.second(self.first(x))


def twins():
    torch.manual_seed(0)
    model = Model()
    return model, copy.deepcopy(model)


def train(model):
    """Returns the losses and the weights of three steps, on data that differs among the ranks."""
    torch.manual_seed(1 + dist.get_rank())
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(3):
        losses.append(model(torch.randn(4, WIDTH)).square().mean())
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    state = model.state_dict().values()
    return losses, [getattr(tensor, "full_tensor", tensor.detach)() for tensor in state]


def kinds_with_fusions(report):
    return [graph.kind for graph in report.graphs if graph.fusions]


def data_parallel():
    """Dynamo cuts the graph between buckets, so that their sums overlap with the rest."""
    eager, model = (DistributedDataParallel(each, bucket_cap_mb=1) for each in twins())
    fast, report = compiled(model)
    torch.testing.assert_close(train(fast), train(eager))
    assert kinds_with_fusions(report).count("backward") == 2, report
    assert all(fusion.plans for graph in report.graphs for fusion in graph.fusions)


def fully_sharded():
    mesh, (eager, model) = init_device_mesh("cpu", (2,)), twins()
    report = Report()
    torch.compiler.reset()
    for block in model.children():
        block.compile(backend=backend, options={"report": report})
    for module in (*eager.children(), eager, *model.children(), model):
        fully_shard(module, mesh=mesh)
    torch.testing.assert_close(train(model), train(eager))
    assert {"forward", "backward"} <= {*kinds_with_fusions(report)}


def collectives_in_the_graph():
    def step(x):
        gathered = collectives.all_gather_tensor_autograd(x.sin(), 0, dist.group.WORLD)
        part = collectives.reduce_scatter_tensor_autograd(
            gathered.exp(), "sum", 0, dist.group.WORLD
        )
        return part * collectives.all_reduce(x.detach().abs(), "max", dist.group.WORLD)

    def results(function):
        torch.manual_seed(dist.get_rank())
        xs = [torch.randn(4, 8, requires_grad=True) for _ in range(3)]
        return [(y := function(x), *torch.autograd.grad(y.square().sum(), x)) for x in xs]

    fast, report = compiled(step, fullgraph=True)
    torch.testing.assert_close(results(fast), results(step))
    assert kinds_with_fusions(report) == ["forward", "backward"]
    assert all("wait_tensor" in graph.code for graph in report.graphs)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    for scenario in (data_parallel, fully_sharded, collectives_in_the_graph):
        scenario()
    Path(sys.argv[1], f"rank{dist.get_rank()}").touch()
    dist.destroy_process_group()
