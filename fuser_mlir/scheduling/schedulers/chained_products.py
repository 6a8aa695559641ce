"""Schedules a chain of products on Hopper's tensor cores, such as attention or its gradient."""

from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from fuser_mlir.analysis.subgraph import Subgraph, function_of
from fuser_mlir.dialects.fuser import ContractOp, LibraryProductOp, PermuteOp
from fuser_mlir.domain.axes.tensor_domain import ParallelType
from fuser_mlir.rewrites import schedule
from fuser_mlir.rewrites.schedule.tensor_cores import read_in_place
from fuser_mlir.scheduling.chains.fetches import operands_of
from fuser_mlir.scheduling.chains.frame import ChainFrame, chain_frame
from fuser_mlir.scheduling.chains.schedule import (
    ChainParameters,
    schedule_chain,
)
from fuser_mlir.scheduling.chains.search import chain_microseconds, chain_work, configurations
from fuser_mlir.scheduling.common.scheduler import Candidate, Refusal, Scheduler
from fuser_mlir.target.instructions import INSTRUCTIONS

_PROPOSALS = 4
_LADDER = (64, 512, 1024)
"""Lengths between two of these share a kernel."""


class ChainedProductsScheduler(Scheduler[ChainParameters]):
    """Takes products whose operands come from other products, as in attention, on Hopper."""

    name = "chained_products"
    parameter_type = ChainParameters
    special_ops = (LibraryProductOp, ContractOp)

    def propose(self, candidate: Candidate) -> list[ChainParameters] | Refusal:
        frame = candidate.analysis(chain_frame)
        if isinstance(frame, Refusal):
            return frame
        for op, *_ in (*frame.firsts, *frame.seconds):
            left, right = (op.operand_type(position).dtype for position in (0, 1))
            if obstacle := INSTRUCTIONS[ParallelType.WGMMA].obstacle(left, right, candidate.device):
                return Refusal(obstacle)
        if not all(operand.order(candidate) for operand in operands_of(frame)):
            return Refusal(
                "an operand is computed, or its rows do not start at multiples of 16 bytes"
            )
        candidate.sizes.round_up(frame.extent("rows"), _LADDER)
        work = candidate.analysis(chain_work)
        found = list(configurations(frame, work, candidate))
        found.sort(key=lambda p: chain_microseconds(work, p, candidate.device))
        return found[:_PROPOSALS] or Refusal("no tile fits the registers and the shared memory")

    def estimate(self, candidate: Candidate, parameters: ChainParameters) -> float:
        return chain_microseconds(candidate.analysis(chain_work), parameters, candidate.device)

    def apply(self, candidate: Candidate, parameters: ChainParameters) -> None:
        function = function_of(candidate.fusion.outputs[0])
        frame = chain_frame(candidate)
        assert isinstance(frame, ChainFrame), frame
        for product in (*frame.firsts, *frame.seconds):
            sums = product.op.result
            if isinstance(product.op, LibraryProductOp):
                sums, _ = schedule.cache_before(sums)
            has_batch = product.operand_axes(1 - product.left).batch is not None
            read_in_place(sums, 1 - product.left, spread=not has_batch)
            if product in frame.firsts:
                read_in_place(sums, product.left)
                _tell_operands_apart(sums, product.left)
        exposed = Candidate(Subgraph.of(function), candidate.sizes, candidate.device)
        frame = chain_frame(exposed)
        assert isinstance(frame, ChainFrame), frame
        schedule_chain(frame, exposed, parameters)


def _tell_operands_apart(sums: SSAValue, left: int) -> None:
    """In `x @ x.T` each operand needs a cache of its own, so one reads `x` through a view."""
    op = sums.owner
    assert isinstance(op, ContractOp)
    if op.operands[0] is op.operands[1]:
        view = PermuteOp.make([op.operands[left]], order=tuple(range(len(op.places(left)))))
        Rewriter.insert_op(view, InsertPoint.before(op))
        op.operands[left] = view.result
