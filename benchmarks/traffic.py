"""Counts the bytes that each device sends in the tensor-parallel MLP, from its compiled plan.

    python -m benchmarks.traffic

It needs neither a GPU nor a second process.
"""

import runpy
from collections.abc import Iterator
from pathlib import Path

from fuser_mlir import DataType
from fuser_mlir.domain.devices.communication import Collective
from fuser_mlir.runtime.execution.sharded import ShardedExecutor
from fuser_mlir.runtime.plans.plan import Communicate, Plan
from fuser_mlir.target.device import DEFAULT_DEVICE

TOKENS, HIDDEN = 2048, 8192
_EXAMPLE = Path(__file__).parents[1] / "examples" / "tensor_parallel_mlp.py"
_ROUNDS = {Collective.ALLGATHER: 1, Collective.REDUCE_SCATTER: 1, Collective.ALLREDUCE: 2}
"""The data goes round a ring this many times. Each time, a device sends all blocks but one."""


def rows() -> Iterator[str]:
    define_mlp = runpy.run_path(str(_EXAMPLE))["define_mlp"]
    for form, sequence_parallel in (("tensor-parallel", False), ("sequence-parallel", True)):
        for devices in (8, 64):
            fd, _ = define_mlp(devices, HIDDEN, DataType.BFloat16, sequence_parallel)
            executor = ShardedExecutor(fd._recording.module)
            plan = Plan.of(executor.lower(DEFAULT_DEVICE, given := {"s0_0": TOKENS}))
            sizes = given | {name: size.evaluate(given) for name, size in plan.definitions.items()}
            for step in plan.steps:
                if isinstance(step, Communicate):
                    kind = step.communication.kind
                    source, result = (n.evaluate(sizes) * step.dtype.itemsize for n in step.lengths)
                    sent = _ROUNDS[kind] * max(source, result) * (devices - 1) // devices
                    figures = f"{source:,} | {result:,} | {sent:,}"
                    yield f"| {form} | {devices} | {kind.value} | {figures} |"


if __name__ == "__main__":
    print("| Form | Devices | Collective | Source | Destination | Sent by each device |")
    print("|---|---|---|---|---|---|", *rows(), sep="\n")
