"""Holds the definition that is open, which ops append to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from fuser_mlir.analysis.labels import UNNAMED
from fuser_mlir.analysis.named_sizes import named_sizes
from fuser_mlir.dialects.fuser import (
    DrawOp,
    NameSizeOp,
    ScalarType,
    SizeOp,
    TensorOp,
    TensorType,
    UpdateAllOp,
    ValueType,
    definition,
    type_of,
)
from fuser_mlir.dialects.fuser.tensor_op import may_stretch
from fuser_mlir.dialects.locations import set_location
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.axes.iter_domain import Base, IterType
from fuser_mlir.domain.limits import LONG_SIZE, MAX_OPS
from fuser_mlir.domain.symbolic.conditions import at_most
from fuser_mlir.domain.symbolic.expr import Expr, IntLike, symbol
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError, Location
from fuser_mlir.frontend.recording.example_call import ExampleCall
from fuser_mlir.frontend.recording.source_lines import (
    user_location,
)
from fuser_mlir.frontend.recording.tracer import BuilderCall, Caller, Tracer
from fuser_mlir.rewrites.signatures import add_input
from fuser_mlir.runtime.arrays.kinds import ArrayKind
from fuser_mlir.runtime.calls.range_checks import RangeCheck

Op = TypeVar("Op", bound=TensorOp)

OPEN: ContextVar[Recording | None] = ContextVar("open_definition", default=None)
CURRENT_CALL = ContextVar("builder_call", default="")
"""This is the name of the script's call that is under way."""


class _Limit(NamedTuple):
    value: Expr
    low: IntLike
    high: IntLike
    problem: str
    location: Location


class Recording:
    """Holds a fusion as it was defined. Compilation works on copies, so handles stay valid."""

    def __init__(self, approximate: bool, autotune: bool = False) -> None:
        module = ModuleOp([function := FuncOp(UNNAMED, ((), ()))])
        function.body.block.add_op(ReturnOp())
        self.load(module)
        self.approximate = approximate
        """If this is true, values that reach only 16-bit outputs may be approximated."""
        self.autotune = autotune
        """If this is true, the schedulers' proposals are timed on the GPU."""
        self.calls: list[BuilderCall] = []
        self._values = 0
        self._pending: list[Operation] = []
        """These are the ops of the call that is under way."""
        self.heuristics: Any = None
        """These are the choices of the scheduler that the script named, if it did."""
        self.example: ExampleCall | None = None
        """While `jit` traces a function, this is the call that it is traced for."""
        self.tracer: Tracer | None = None
        """While `jit` traces a function, this follows each builder call."""
        self.is_array_code = False
        """This is true if `jit` has built the definition."""
        self.checks: list[RangeCheck] = []
        self._stored_in: dict[SSAValue, SSAValue] = {}
        self._limits: list[_Limit] = []

    def load(self, module: ModuleOp) -> None:
        self._module, self.function = module, main_function(module)
        returned = self.function.get_return_op()
        assert returned is not None
        self.returned = returned
        self._named_count = len(named_sizes(self.function))
        self._long_sizes: dict[Expr, NameSizeOp] = {}
        self.signed_sizes: set[str] = named_sizes(self.function)
        """These are the named sizes that may be negative."""

    @property
    def is_empty(self) -> bool:
        return not self.function.args and self.returned.prev_op is None

    @property
    def module(self) -> ModuleOp:
        self.function.update_function_type()
        return self._module

    @property
    def scalar_symbols(self) -> set[str]:
        """Returns the symbols of the integer inputs. Unlike extents, they may be negative."""
        return {name for value in self.function.args if (name := type_of(value).data.symbol)}

    def add(self, op: Op) -> Op:
        for operand in op.operands:
            self.check_ownership(operand)
        if self._values >= MAX_OPS:
            raise FuserError(f"the limit is {MAX_OPS} tensors in one definition")
        if any(map(_is_long, op.type.logical)):
            self._abbreviate_extents(op)
        self.function.body.block.insert_op_before(op, self.returned)
        self._pending.append(op)
        set_location(op, user_location())
        for result in op.results:
            self._name(result)
        return op

    def name_size(self, value: SSAValue, may_be_negative: bool = True) -> NameSizeOp:
        """Gives an integer scalar a symbol, which the host evaluates before anything runs."""
        op = self.add(NameSizeOp.make([value], symbol=f"computed{self._named_count}"))
        self._named_count += 1
        if may_be_negative:
            self.signed_sizes.add(op.symbol.data)
        return op

    def abbreviate(self, size: Expr, may_be_negative: bool = True) -> Expr:
        """Replaces a long size expression by a symbol that the host evaluates.

        A size often mentions an earlier one twice, as that of `x[1:] + x[:-1]` does. Written out,
        it would double in length at each step of a loop.
        """
        if len(size.text) < LONG_SIZE:
            return size
        op = self._long_sizes.get(size)
        if op is None or op.parent is None:  # a call that failed has taken its ops back
            value = self.add(SizeOp.make((), DType.I64, value=size)).result
            op = self._long_sizes[size] = self.name_size(value, may_be_negative)
            if self.example is not None:
                self.example.define(op.symbol.data, size)
        return symbol(op.symbol.data)

    def _abbreviate_extents(self, op: TensorOp) -> None:
        axes = [
            Base(0, self.abbreviate(axis.size, False), axis.kind) if _is_long(axis) else axis
            for axis in op.type.logical
        ]
        for result in op.results:
            Rewriter.replace_value_with_new_type(result, TensorType.of(axes, op.type.dtype))

    def add_input(self, value_type: ValueType) -> SSAValue:
        argument = add_input(self.function, value_type)
        self._name(argument)
        return argument

    def add_output(self, value: SSAValue) -> None:
        self.check_ownership(value)
        self.returned.operands = [*self.returned.operands, self._stored_in.get(value, value)]

    def overwrite(self, target: SSAValue, value: SSAValue) -> None:
        """Writes a value over an input.

        If the value is also an output, before or after, the input is returned in its place.
        """
        self.add(UpdateAllOp.make([value, target]))
        old, new = type_of(target), type_of(value)
        if definition(value) and list(map(may_stretch, old.visible)) == list(
            map(may_stretch, new.visible)
        ):
            self._stored_in.setdefault(value, target)
            self.returned.operands = [self._stored_in.get(v, v) for v in self.returned.operands]

    def draw(self) -> list[SSAValue]:
        """Returns a seed and an offset that are drawn from the caller's generator at run time."""
        op = DrawOp.of((), [ScalarType.of(DType.I64)] * 2)
        self.function.body.block.insert_op_before(op, self.returned)
        self._pending.append(op)
        return list(op.results)

    def require(self, value: Expr, low: int, high: int, problem: str) -> None:
        """Refuses inputs for which the value is out of range. It fills the `{}` in `problem`."""
        name = CURRENT_CALL.get()
        problem = f"{name}: {problem}" if name else problem
        self.checks.append(RangeCheck(value, low, high, problem, user_location()))

    def note_limit(self, value: Expr, low: IntLike, high: IntLike, problem: str) -> None:
        """Notes a limit that the ops behind a call enforce, so that `reword` can name the call."""
        self._limits.append(_Limit(value, low, high, problem, user_location()))

    def reword(self, error: FuserError, sizes: Mapping[str, int]) -> None:
        """Rewords the error, if it comes from a call whose limit these sizes break."""
        for value, low, high, problem, location in self._limits:
            bounds = at_most(low, value), at_most(value, high)
            if location == error.location and any(
                bound.substitute(sizes).constant is False for bound in bounds
            ):
                error.message = f"{problem}, not {value.substitute(sizes)}"
                return

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Rolls back the ops of a call that fails halfway."""
        self._pending, values, checks = [], self._values, len(self.checks)
        try:
            yield
        except BaseException:
            for op in reversed(self._pending):
                if op.parent is not None and not any(result.first_use for result in op.results):
                    op.detach()
                    op.erase()
            self._values = values
            del self.checks[checks:]
            raise

    def check_ownership(self, value: SSAValue) -> None:
        block, owner = self.function.body.block, value.owner
        if owner is not block and owner.parent is not block:
            raise FuserError("the value belongs to another definition")

    def _name(self, value: SSAValue) -> None:
        value.name_hint = f"t{self._values}"
        self._values += 1


def _is_long(axis: Base) -> bool:
    """Returns whether an op has computed a long expression for this extent.

    Only a symbolic axis has an extent that its op worked out. Any other was passed on.
    """
    return axis.kind is IterType.SYMBOLIC and len(axis.size.text) >= LONG_SIZE


def current() -> Recording:
    if (recording := OPEN.get()) is None:
        raise FuserError("no definition is open: use `with FusionDefinition() as fd:`")
    return recording


def is_traced() -> bool:
    """Returns whether the open definition is one that `jit` builds."""
    return (recording := OPEN.get()) is not None and recording.example is not None


def caller() -> Caller | None:
    """Describes the call that `jit` is tracing, if there is one."""
    recording = OPEN.get()
    return recording.tracer.caller if recording and recording.tracer else None


def is_torch_call() -> bool:
    """Returns whether `jit` is tracing a function for torch's tensors."""
    return (found := caller()) is not None and found.library is ArrayKind.TORCH
