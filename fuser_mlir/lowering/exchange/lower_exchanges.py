"""Lowers each `loop` op that threads carry out together to shuffles, memory and barriers."""

from collections.abc import Sequence
from dataclasses import dataclass

from fuser_mlir.dialects import loop
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.lowering.exchange.reductions import Reduction
from fuser_mlir.lowering.exchange.scans import Scan
from fuser_mlir.lowering.exchange.sorts import Sort
from fuser_mlir.lowering.kernel import Kernel, KernelPass
from fuser_mlir.lowering.kernel_edits import erase


def lower_exchanges(kernel: Kernel) -> None:
    cluster_has_met = False
    for ops in _with_shared_barriers(kernel.ops(loop.ExchangeOp)):
        first = ops[0]
        is_first_in_cluster = not cluster_has_met and first.parent is kernel.body
        match first:
            case loop.AllReduceOp():
                reductions = [op for op in ops if isinstance(op, loop.AllReduceOp)]
                Reduction(kernel, reductions).run(is_first_in_cluster)
                cluster_has_met |= ParallelType.CLUSTER.value in first.over.data
            case loop.ScanAcrossOp():
                Scan(kernel, first).run(is_first_in_cluster)
                cluster_has_met |= ParallelType.CLUSTER.value in first.over.data
            case loop.SortAcrossOp():
                Sort(kernel, first).lower()
        for op in ops:
            erase(op)


def _with_shared_barriers(ops: Sequence[loop.ExchangeOp]) -> list[list[loop.ExchangeOp]]:
    """Groups the neighbouring reductions over the same threads."""
    groups: list[list[loop.ExchangeOp]] = []
    for op in ops:
        before = op.prev_op
        if (
            isinstance(op, loop.AllReduceOp)
            and isinstance(before, loop.AllReduceOp)
            and op.over == before.over
        ):
            groups[-1].append(op)
        else:
            groups.append([op])
    return groups


@dataclass(frozen=True)
class LowerReductionsPass(KernelPass):
    """Reduce, scan and sort across threads with shuffles, shared memory and barriers."""

    name = "lower-reductions"

    def run(self, kernel: Kernel) -> None:
        lower_exchanges(kernel)
