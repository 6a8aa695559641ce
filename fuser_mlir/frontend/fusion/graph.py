"""`fd.fusion` is a definition's graph, apart from the means to run it."""

from __future__ import annotations

from contextvars import Token
from typing import Self

from fuser_mlir.analysis.fingerprint import fingerprint
from fuser_mlir.dialects.fuser import TensorOp
from fuser_mlir.dialects.text import print_module
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.data_type import DataType
from fuser_mlir.frontend.fusion.parameters import CompileParams
from fuser_mlir.frontend.fusion.single_kernel import scheduled_executor
from fuser_mlir.frontend.ops.packing import packed
from fuser_mlir.frontend.recording import OPEN, Recording, reports_errors
from fuser_mlir.frontend.values import TensorView, Val, as_tensor, as_val, ir_value
from fuser_mlir.frontend.values.copy_kinds import settle_copies
from fuser_mlir.frontend.values.handles import Handles
from fuser_mlir.lowering.cuda.printer import print_cuda
from fuser_mlir.rewrites.patterns import erase_dead_ops
from fuser_mlir.target.device import DEFAULT_DEVICE


class Fusion:
    """Holds the graph of a definition.

    Two are equal if they have the same inputs, ops, constants, schedules and outputs.
    """

    def __init__(self, *, approximate: bool = True, autotune: bool = False) -> None:
        self._recording = Recording(approximate, autotune)

    def inputs(self) -> list[Val]:
        """Returns the inputs, in the order in which a call passes them."""
        return list(map(self._handles.view, self._recording.function.args))

    def outputs(self) -> list[Val]:
        """Returns the values that the fusion's function returns, in order."""
        return list(map(self._handles.view, self._recording.returned.operands))

    def vals(self) -> list[Val]:
        """Returns the inputs, and then the result of each op."""
        ops = (op for op in self._recording.function.body.block.ops if isinstance(op, TensorOp))
        return self.inputs() + [self._handles.view(result) for op in ops for result in op.results]

    @reports_errors
    def add_input(self, input: Val) -> None:
        """Checks that the value is an input: `define_tensor` and `define_scalar` add theirs."""
        if as_val(input)._value not in self._recording.function.args:
            raise FuserError("only the result of define_tensor or define_scalar can be an input")

    @reports_errors
    def add_output(self, output: TensorView, alias_input: TensorView | None = None) -> None:
        """Returns a tensor or, given `alias_input`, writes it over that input instead.

        These rules hold for such a write:

        - Every op reads the input's old values. So does a view of it that is returned, which is a
          copy.
        - The value is broadcast and cast to the input's shape and type, and written in its layout.
        - It is not among the results unless it is also added plainly. That result, or the input
          itself, is the caller's array with its new values.
        - Where the write could race with a read, as for a transpose or a swap, the value is
          computed into a temporary first.
        - The array must not be read-only or expanded, nor overlap itself or another that is
          written.
        """
        if not isinstance(output, TensorView):
            raise FuserError("only a tensor can be an output")
        if alias_input is None:
            is_packed = output.dtype is DataType.Float4_e2m1fn
            return self._recording.add_output(packed(output) if is_packed else ir_value(output))
        target = as_tensor(alias_input)
        if target.dtype is DataType.Float4_e2m1fn:
            raise FuserError("an input of 4-bit floats cannot be overwritten")
        self._recording.overwrite(ir_value(target), ir_value(output, target.dtype))

    def print_math(self, from_outputs_only: bool = True) -> str:
        """Returns the IR, by default without the ops that no output needs."""
        module = self._recording.module.clone()
        if from_outputs_only:
            erase_dead_ops(module)
        return print_module(module)

    def print_kernel(self, compile_params: CompileParams | None = None) -> str:
        """Returns the CUDA that `manual_execute` would run for any sizes on the default device."""
        if compile_params is not None:
            compile_params._check()
        return print_cuda(scheduled_executor(self._recording).lower(DEFAULT_DEVICE, {}))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fusion) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[str, bool, bool]:
        recording = self._recording
        return fingerprint(recording.module), recording.approximate, recording.autotune

    @property
    def _handles(self) -> Handles:
        return Handles.of(self._recording.function.body.block)


class FusionGuard:
    """Within `with FusionGuard(fusion):`, ops attach to that fusion."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion
        self._tokens: list[Token[Recording | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(OPEN.set(self._fusion._recording))
        return self

    def __exit__(self, *exception: object) -> None:
        OPEN.reset(self._tokens.pop())
        settle_copies(self._fusion._handles)
