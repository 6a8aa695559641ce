"""Random fusions, sharded at random, give the right results. FUSER_TEST_SHARDINGS says how many."""

import os
import random
import re

import pytest

from fuser_mlir import ScheduleError
from fuser_mlir.dialects.fuser import ScalarType, type_of
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes.mesh import Mesh
from fuser_mlir.domain.axes.tensor_domain import DEVICE_TYPES
from fuser_mlir.domain.devices.sharding import Sharding, mesh_axis
from fuser_mlir.rewrites.sharding.tensor_edits import shard
from fuser_mlir.runtime.checks.validation import find_mismatch
from tests.campaigns.fusions.steps import random_graph
from tests.support.devices import run_on_devices

MESHES = [[[0, 1]]] * 4 + [[[1, 0]], [[0, 1, 2]], [[[0, 1], [2, 3]]], [[0, 1], [2, 1]]]
REFUSALS = "no one collective does|cannot share evenly"


def shard_at_random(graph, chance):
    """Shards the inputs and some other tensors along axes that divide in the first run."""
    meshes = list(map(Mesh.of, chance.choice(MESHES)))
    inputs = zip(graph.fd._recording.function.args, graph.runs[0], strict=True)
    tensors = [(a, x.shape) for a, x in inputs if not isinstance(a.type, ScalarType)]
    tensors = tensors[:1] + [each for each in tensors[1:] if chance.random() < 0.7]
    others = [t for t in graph.tensors if chance.random() < (0.4 if t in graph.outputs else 0.1)]
    tensors += [(t.view._value, [dim[0] for dim in t.shape]) for t in others]
    for tensor, shape in tensors:
        mesh, own = chance.choice(meshes), type_of(tensor)
        kinds = [None] * len(own.logical)
        for kind in DEVICE_TYPES[: len(mesh.shape)]:
            parts = mesh.shape[mesh_axis(kind)]
            even = [
                a.position for a, size in zip(own.visible, shape, strict=True) if size % parts == 0
            ]
            if even and chance.random() < 0.8:
                kinds[chance.choice(even)] = kind
        shard(tensor, Sharding(mesh, tuple(kinds)))
    return 1 + max(max(mesh.devices) for mesh in meshes)


@pytest.mark.parametrize("seed", [*range(int(os.environ.get("FUSER_TEST_SHARDINGS", 5))), 193])
def test_random_sharding(seed):
    graph = random_graph(seed)
    unsharded = main_function(graph.fd._recording.module.clone())
    devices = shard_at_random(graph, random.Random(seed))
    try:
        views, _ = run_on_devices(graph.fd, graph.runs[0], devices)
    except ScheduleError as error:
        if not re.search(REFUSALS, error.message):
            raise
        pytest.skip(error.message)
    for outputs in views:
        assert find_mismatch(unsharded, graph.runs[0], outputs) is None
