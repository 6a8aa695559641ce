"""Hoists the bounds checks of an Unroll or Unswitch loop into one test ahead of it."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import gpu
from xdsl.ir import Operation

from fuser_mlir.dialects import loop, nv
from fuser_mlir.dialects.inspection import ops_within
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, ParallelType
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.expr import Expr
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.domain.symbolic.intervals import bound_over
from fuser_mlir.lowering.builder import Builder
from fuser_mlir.lowering.kernel import Kernel, KernelPass, enclosing_loops
from fuser_mlir.lowering.kernel_edits import keep_conditions

_UNSWITCHED = (ParallelType.UNROLL, ParallelType.UNSWITCH)
_COLLECTIVE = (
    gpu.BarrierOp,
    nv.GridBarrierOp,
    loop.ExchangeOp,
    loop.PhaseOp,
    nv.ProxyFenceOp,
    nv.BulkStoreWaitOp,
    nv.AsyncWaitOp,
    nv.WarpBarrierOp,
    nv.MBarrierWaitParityOp,
    loop.MmaOp,
)


def extreme(
    condition: Condition, extents: Mapping[str, Expr], facts: Facts, worst: bool = True
) -> Condition | None:
    """Returns the condition at the counter values where it is hardest, or easiest, to meet.

    `None` unless it is linear in the counters, which makes that one of the ends.
    """
    value = condition.value
    for name in sorted(value.symbols & extents.keys()):
        nested = (atom for m, _ in value.terms for atom in m if atom.op != "symbol")
        if condition.relation != ">=" or any(name in atom.symbols for atom in nested):
            return None
        slope = value.substitute({name: 1}) - value.substitute({name: 0})
        rises = facts.nonnegative(slope)
        if not rises and not facts.nonnegative(-slope):
            return None
        value = value.substitute({name: 0 if rises == worst else extents[name] - 1})
    return Condition(value, condition.relation)


def _is_collective(op: Operation) -> bool:
    is_matrix = isinstance(op, loop.ForOp) and op.parallel_type is ParallelType.MATRIX
    return is_matrix or isinstance(op, _COLLECTIVE)


def unswitch(kernel: Kernel, outer: loop.ForOp) -> None:
    if any(map(_is_collective, outer.walk())):
        return  # threads that took different branches would not meet
    extents = {op.counter.data: op.below.data for op in ops_within(outer, loop.ForOp)}
    conditions = (c for branch in ops_within(outer, loop.IfOp) for c in branch.conditions.data)
    hoisted = {c: worst for c in conditions if (worst := extreme(c, extents, kernel.facts))}
    test = kernel.facts.undecided(hoisted.values())
    if not hoisted or any(kernel.facts.decide(condition) is False for condition in test):
        return
    versions = Builder.ahead_of(outer).branch(test)
    outer.detach()
    varies = any(not condition.value.symbols.isdisjoint(extents) for condition in hoisted)
    if varies or _is_mixed(outer, hoisted):  # then some of the loop runs when the test fails
        versions.otherwise.block.add_op(outer.clone())
    versions.then.block.add_op(outer)
    for branch in ops_within(outer, loop.IfOp):
        keep_conditions(branch, [c for c in branch.conditions.data if c not in hoisted])


def unswitch_likely_tests(kernel: Kernel, outer: loop.ForOp) -> None:
    """The whole block takes one version of the loop, so the choice stays in uniform registers."""
    box = {op.counter.data: op.below.data for op in ops_within(outer, loop.ForOp)}
    box |= {loop.HARDWARE_IDS[k].text: e for k, e in kernel.geometry.items() if k in THREAD_TYPES}
    tests = [op for op in ops_within(outer, loop.TestOp) if op.likely]
    hoisted = {
        condition: Condition(least)
        for condition in (condition for op in tests for condition in op.conditions.data)
        if (least := bound_over(condition.value, box, kernel.facts, upper=False))
        and kernel.facts.decide(Condition(least)) is not False
    }
    if not hoisted:
        return
    if undecided := kernel.facts.undecided(hoisted.values()):
        versions = Builder.ahead_of(outer).branch(undecided)
        outer.detach()
        versions.otherwise.block.add_op(outer.clone())
        versions.then.block.add_op(outer)
    for op in tests:
        op.update(conditions=tuple(c for c in op.conditions.data if c not in hoisted), likely=None)
    for load in ops_within(outer, loop.LoadOp):
        load.update(when=tuple(c for c in load.mask if c not in hoisted) or None)


def _is_mixed(outer: loop.ForOp, hoisted: Mapping[Condition, Condition]) -> bool:
    """Returns whether anything in the loop still runs when one of the hoisted conditions fails."""
    for store in ops_within(outer, loop.StoreOp):
        parent = store.parent_op()
        if not isinstance(parent, loop.IfOp) or not hoisted.keys() <= set(parent.conditions.data):
            return True
    return False


@dataclass(frozen=True)
class UnswitchLoopsPass(KernelPass):
    """Give Unroll and Unswitch loops a fast path without bounds checks."""

    name = "unswitch-loops"

    def run(self, kernel: Kernel) -> None:
        for op in kernel.ops(loop.ForOp):
            kinds = [nested.parallel_type in _UNSWITCHED for nested in (op, *enclosing_loops(op))]
            if kinds[0] and not any(kinds[1:]):
                has_likely_tests = any(test.likely for test in ops_within(op, loop.TestOp))
                if has_likely_tests and op.parallel_type is ParallelType.UNSWITCH:
                    unswitch_likely_tests(kernel, op)
                else:
                    unswitch(kernel, op)
