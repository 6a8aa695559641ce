"""The definition that is open, which ops append to."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import (
    DrawOp,
    ScalarType,
    TensorOp,
    UpdateOp,
    ValueType,
    definition,
    type_of,
)
from fuser_mlir.dialects.fuser.tensor_op import may_stretch
from fuser_mlir.dialects.locations import set_location
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.dtypes import DType
from fuser_mlir.domain.limits import MAX_OPS
from fuser_mlir.errors import FuserError, Location

P = ParamSpec("P")
R = TypeVar("R")
Op = TypeVar("Op", bound=TensorOp)

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
OPEN: ContextVar[Recording | None] = ContextVar("open_definition", default=None)


class Recording:
    """A fusion as it was defined. Compilation works on copies, so handles stay valid."""

    def __init__(self, module: ModuleOp | None = None) -> None:
        if module is None:
            module = ModuleOp([function := FuncOp("fusion", ((), ()))])
            function.body.block.add_op(ReturnOp())
        self._module, self.function = module, main_function(module)
        returned = self.function.get_return_op()
        assert returned is not None
        self.returned = returned
        self._values = 0
        self.heuristics: Any = None
        """The choices of the scheduler that the script named, if it did."""
        self._stored_in: dict[SSAValue, SSAValue] = {}

    @property
    def module(self) -> ModuleOp:
        self.function.update_function_type()
        return self._module

    @property
    def scalar_symbols(self) -> set[str]:
        """The symbols of the integer inputs. Unlike extents, they may be negative."""
        return {name for value in self.function.args if (name := type_of(value).data.symbol)}

    def add(self, op: Op) -> Op:
        for operand in op.operands:
            self.check_own(operand)
        if self._values >= MAX_OPS:
            raise FuserError(f"the limit is {MAX_OPS} tensors in one definition")
        self.function.body.block.insert_op_before(op, self.returned)
        set_location(op, user_location())
        for result in op.results:
            self._name(result)
        return op

    def add_input(self, own: ValueType) -> SSAValue:
        block = self.function.body.block
        argument = block.insert_arg(own, len(block.args))
        if self.function.arg_attrs is not None:
            self.function.arg_attrs = ArrayAttr([*self.function.arg_attrs, DictionaryAttr({})])
        self._name(argument)
        return argument

    def add_output(self, value: SSAValue) -> None:
        self.check_own(value)
        self.returned.operands = [*self.returned.operands, self._stored_in.get(value, value)]

    def overwrite(self, target: SSAValue, value: SSAValue) -> None:
        """If the value is also an output, before or after, the input is returned in its place."""
        self.add(UpdateOp.make([value, target]))
        old, new = type_of(target), type_of(value)
        if definition(value) and list(map(may_stretch, old.visible)) == list(
            map(may_stretch, new.visible)
        ):
            self._stored_in.setdefault(value, target)
            self.returned.operands = [self._stored_in.get(v, v) for v in self.returned.operands]

    def draw(self) -> list[SSAValue]:
        """A seed and an offset from the caller's generator."""
        op = DrawOp.of((), [ScalarType.of(DType.I64)] * 2)
        self.function.body.block.insert_op_before(op, self.returned)
        return list(op.results)

    def check_own(self, value: SSAValue) -> None:
        block, owner = self.function.body.block, value.owner
        if owner is not block and owner.parent is not block:
            raise FuserError("the value belongs to another definition")

    def _name(self, value: SSAValue) -> None:
        value.name_hint = f"t{self._values}"
        self._values += 1


def current() -> Recording:
    if (recording := OPEN.get()) is None:
        raise FuserError("no definition is open: use `with FusionDefinition() as fd:`")
    return recording


def user_location() -> Location:
    """The innermost line of Python that is not ours."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno, 1)


def reports_errors(function: Callable[P, R]) -> Callable[P, R]:
    """Makes a builder function's errors name it and the line that called it."""
    name = function.__name__.rstrip("_")

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except FuserError as error:
            if not sys._getframe(1).f_code.co_filename.startswith(_PACKAGE):
                problem = re.sub(r"^fuser\.\w+: ", "", error.message)
                error.message, error.location = f"{name}: {problem}", user_location()
            raise

    return wrapper
