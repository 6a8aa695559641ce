"""Describes a kernel in the `loop` dialect to the passes that refine it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.passes import ModulePass

from fuser_mlir.dialects import loop
from fuser_mlir.dialects.inspection import ops_within, users_of
from fuser_mlir.dialects.locations import blame
from fuser_mlir.dialects.program import ALIGNMENT, LAUNCH, consult_sizes, device_of, functions
from fuser_mlir.dialects.syntax.attributes import Bindings, Int
from fuser_mlir.domain.axes.tensor_domain import THREAD_TYPES, ParallelType
from fuser_mlir.domain.symbolic.expr import ONE, ZERO, Expr, IntLike, expr
from fuser_mlir.domain.symbolic.facts import Facts
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.lowering.value_types import dtype_of
from fuser_mlir.target.device import VECTOR_BYTES, Device

Op = TypeVar("Op", bound=Operation)
Access = loop.LoadOp | loop.StoreOp | loop.TileOp


def geometry_of(kernel: Operation) -> dict[ParallelType, Expr]:
    """Returns the extent of each parallel type that a kernel uses."""
    attribute = kernel.attributes[LAUNCH]
    assert isinstance(attribute, Bindings)
    return {ParallelType(name): extent for name, extent in attribute.data}


class Kernel:
    def __init__(self, function: FuncOp, sizes: Sizes, device: Device) -> None:
        self.function, self.sizes, self.device = function, sizes, device
        self.body = function.body.block
        self.geometry = geometry_of(function)
        self.refresh_facts()

    def refresh_facts(self) -> None:
        """Rebuilds the simplifier's facts, so that they include the latest guards."""
        self.facts: Facts = self.sizes.facts()
        for kind, name in loop.HARDWARE_IDS.items():
            self.facts.declare_index(name.text, self.geometry.get(kind, ONE))
        for op in ops_within(self.function, (loop.ForOp, loop.BindOp, loop.TileOp, loop.RolesOp)):
            match op:
                case loop.TileOp():
                    declared = op.digits
                case loop.RolesOp():
                    declared = [(op.team.data, expr(op.teams.data))]
                case _:
                    declared = [(op.counter.data, op.below.data)]
            for name, extent in declared:
                self.facts.declare_index(name, extent)

    @property
    def threads(self) -> int:
        """This counts the threads of a block, without those that roles add."""
        return prod(self.geometry.get(kind, ONE).offset for kind in THREAD_TYPES)

    def counter(self, extent: IntLike) -> Expr:
        """Returns a counter for a new loop, or the constant 0 if the loop has one iteration."""
        return ZERO if self.facts.simplify(expr(extent)) == 1 else self.new_symbol("i", extent)

    def new_symbol(self, prefix: str, extent: IntLike) -> Expr:
        taken = self.facts.index_extents
        number = next(n for n in range(len(taken) + 1) if f"{prefix}.{n}" not in taken)
        return self.facts.declare_index(f"{prefix}.{number}", expr(extent))

    def ops(self, op_type: type[Op]) -> list[Op]:
        return ops_within(self.function, op_type)


@dataclass(frozen=True)
class KernelPass(ModulePass):
    """A subclass of this pass works on one kernel at a time."""

    @abstractmethod
    def run(self, kernel: Kernel) -> None: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with consult_sizes(op) as sizes:
            for function in functions(op):
                if LAUNCH in function.attributes:
                    with blame(function):
                        self.run(Kernel(function, sizes, device_of(op)))


def enclosing_loops(op: Operation) -> Iterator[loop.ForOp]:
    """Yields the loops around an op, innermost first."""
    parent = op.parent_op()
    while parent is not None:
        if isinstance(parent, loop.ForOp):
            yield parent
        parent = parent.parent_op()


def accesses_of(buffer: SSAValue) -> list[Access]:
    return [op for op in users_of(buffer) if isinstance(op, Access)]


def alignment_of(buffer: SSAValue) -> int:
    """Returns a buffer's alignment in bytes.

    A buffer that the kernel allocates suits the widest access, and an argument declares its
    alignment.
    """
    if not isinstance(buffer, BlockArgument):
        return VECTOR_BYTES
    function = buffer.block.parent_op()
    listed = function.arg_attrs if isinstance(function, FuncOp) else None
    given = listed.data[buffer.index].data.get(ALIGNMENT) if listed else None
    return given.data if isinstance(given, Int) else dtype_of(buffer).itemsize
