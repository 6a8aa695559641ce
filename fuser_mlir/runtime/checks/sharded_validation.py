"""Checks a sharded run: every rank collects the whole tensors, and evaluates the fusion on them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp

from fuser_mlir.analysis.subgraph import Subgraph
from fuser_mlir.domain.devices.sharding import Sharding
from fuser_mlir.runtime.arrays.kinds import to_numpy
from fuser_mlir.runtime.checks.validation import find_mismatch
from fuser_mlir.runtime.distributed.job import Job
from fuser_mlir.runtime.execution.sharded import ShardedExecutor
from fuser_mlir.runtime.library.generators import watch_draws


def run_and_compare_shards(
    executor: ShardedExecutor,
    function: FuncOp,
    inputs: Sequence[Any],
    run: Callable[[], list[Any]],
    expected: Sequence[Any] | None,
) -> tuple[list[Any], str | None]:
    """Works as `run_and_compare` does. The `expected` values are this rank's shards too."""
    executor.signature.check_count(len(inputs))
    declared = executor.input_shardings
    before = [
        x if position in executor.signature.scalars else to_numpy(x).copy()
        for position, x in enumerate(inputs)
    ]
    with watch_draws() as draws:
        outputs = run()
    shardings = [sharding for sharding, _ in executor.latest_outputs()]
    if expected is not None and len(expected) != len(outputs):
        return outputs, f"there are {len(outputs)} outputs and {len(expected)} reference values"
    targets = [function.args.index(update.target) for update in Subgraph.of(function).updates]
    results = [
        *map(_assemble, outputs, shardings),
        *(_assemble(inputs[t], declared[t]) for t in targets),
    ]
    wanted = None if expected is None else list(map(_assemble, expected, shardings))
    assert executor.latest is not None
    wholes, sizes = list(map(_assemble, before, declared)), executor.latest.sizes
    return outputs, find_mismatch(function, wholes, results, wanted, draws, sizes)


def _assemble(part: Any, sharding: Sharding | None) -> Any:
    """Assembles a tensor from its shards. Of several replicas, it takes the one on this rank."""
    if sharding is None:
        return part
    job = Job.current()
    parts: list[Any] = [None] * job.size
    job.dist.all_gather_object(parts, to_numpy(part))
    first = parts[sharding.mesh.devices[0]]
    shape = [size * sharding.parts(axis) for axis, size in enumerate(first.shape)]
    whole = np.empty(shape, first.dtype)
    for device in sorted(sharding.mesh.devices, key=lambda device: device == job.rank):
        whole[sharding.block(shape, device)] = parts[device]
    return whole
