"""A program is a fusion that a framework calls: with any layouts, and with a backward pass."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation

from fuser_mlir.analysis.fingerprint import fingerprint
from fuser_mlir.analysis.matching import constant_of
from fuser_mlir.analysis.named_sizes import size_math
from fuser_mlir.dialects.fuser import AttentionOp, DrawOp, ValueType, type_of
from fuser_mlir.dialects.program import main_function
from fuser_mlir.domain.symbolic.conditions import Condition
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.conversion import convert
from fuser_mlir.frontend.tracing.layouts import Layout, layout_of
from fuser_mlir.frontend.values.descriptors import strided_domain
from fuser_mlir.reference.evaluator import compute_sizes
from fuser_mlir.rewrites import signatures
from fuser_mlir.rewrites.autodiff.pruning import prune
from fuser_mlir.rewrites.autodiff.splitting import Split, split
from fuser_mlir.rewrites.batching import add_batch_axis
from fuser_mlir.runtime.arrays.kinds import describe_array, describe_input
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.call_key import Matcher, never
from fuser_mlir.runtime.calls.signature import Signature
from fuser_mlir.runtime.execution.executor import Executor, SpecializingExecutor, Tuner


class Backward(NamedTuple):
    program: Program
    reached: list[int]
    """These are the positions of the inputs whose gradients it returns."""


class Passes(NamedTuple):
    forward: Program
    backward: Program
    split: Split
    guards: tuple[Condition, ...]
    pruned: dict[tuple[bool, ...], Backward]

    def backward_for(self, is_used: tuple[bool, ...]) -> Backward:
        """Takes a flag for each seeded output. The program ignores the others' gradients."""
        if is_used not in self.pruned:
            program, reached = self.backward, self.split.reached
            if not all(is_used) and self.split.can_prune:
                module, seeds = program.module.clone(), enumerate(is_used, len(self.split.saved))
                remaining = prune(main_function(module), dict(seeds))
                program = Program(module, program.approximate, tuner=program._tuner)
                reached = [reached[position] for position in remaining]
            self.pruned[is_used] = Backward(program, reached)
        return self.pruned[is_used]


class Program:
    _prefers_row_major = False

    def __init__(
        self,
        module: ModuleOp,
        approximate: bool,
        model: Signature | None = None,
        tuner: Tuner | None = None,
    ) -> None:
        """A call must pass the checks of the `model`, which has the same inputs."""
        self.module, self.function, self.approximate = module, main_function(module), approximate
        self._tuner = tuner
        self.signature = _with_checks(Signature(self.function), model)
        self.tensors = [
            n for n in range(len(self.function.args)) if n not in self.signature.scalars
        ]
        self.output_types: list[ValueType] = [*map(type_of, signatures.outputs_of(self.function))]
        outputs = enumerate(signatures.outputs_of(self.function))
        self.returned_inputs = {n: y.index for n, y in outputs if isinstance(y, BlockArgument)}
        self._size_math = size_math(self.function)
        self._executors: dict[tuple[Layout, ...], Executor] = {}
        self._passes: dict[Hashable, list[Passes]] = {}
        self._batched: dict[Hashable, Program] = {}
        self.eager_calls: dict[Hashable, tuple[Matcher, Run]] = {}
        """These are the XLA programs for calls that JAX does not trace."""

    @cached_property
    def key(self) -> str:
        """This is the same in every process, and for programs that do the same."""
        options = f"{self.approximate}{' tuned' * bool(self._tuner)}"
        return f"{self.function.sym_name.data} {fingerprint(self.module)} {options}"

    @cached_property
    def draws(self) -> bool:
        """This is true if a call may take random numbers from the caller's generator."""
        return any(map(_may_draw, self.function.body.ops))

    def sizes(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """Returns the value of each size symbol. Arrays need only shapes, which may be symbolic."""
        values: dict[str, Any] = {}
        for input_type, x in zip(self.signature.types, inputs, strict=True):
            if name := input_type.data.symbol:
                values[name] = x
            for size, actual in zip(input_type.shape, getattr(x, "shape", ()), strict=False):
                if size.name:
                    values.setdefault(size.name, actual)
        if not self._size_math.ops:
            return values
        values = {name: int(value) for name, value in values.items()}
        scalars = {
            argument: convert(describe_input(x).number or 0, type_of(argument).dtype)
            for argument, x in zip(self.function.args, inputs, strict=True)
            if argument in self._size_math.inputs
        }
        compute_sizes(self._size_math, scalars, values)  # type: ignore
        return values

    def passes(
        self,
        variables: Sequence[int],
        sizes: Mapping[str, Any],
        example: Mapping[str, int],
        atomic: bool,
    ) -> Passes:
        """Differentiates the inputs at some positions. `example` has numbers for symbolic sizes."""
        known = self._passes.setdefault((tuple(variables), atomic), [])
        found = next((p for p in known if all(g.evaluate(example) for g in p.guards)), None)
        if found is None:
            asked = Sizes(example)
            parts = split(self.module, variables, asked, atomic)
            forward = Program(parts.forward, self.approximate, self.signature, self._tuner)
            found = Passes(
                forward,
                Program(parts.backward, self.approximate, tuner=self._tuner),
                parts,
                (*asked.guards,),
                {},
            )
            known.append(found)
        for guard in found.guards if sizes is not example else ():
            bool(guard.evaluate(sizes))  # the framework notes each question about a symbolic size
        return found

    def batched(self, positions: tuple[int, ...], size: int) -> Program:
        """Returns the program whose outputs, and inputs at these positions, have one more axis."""
        if (key := (positions, size == 1)) not in self._batched:
            module = self.module.clone()
            add_batch_axis(main_function(module), positions, size == 1)
            self._batched[key] = Program(module, self.approximate, self.signature, self._tuner)
        return self._batched[key]

    @cached_property
    def functional(self) -> tuple[Program, list[int]]:
        """This writes to no input, and its outputs share no memory and are mostly row-major.

        Its last outputs are the new values of the inputs at the positions that come with it.
        """
        module = self.module.clone()
        written = signatures.return_updates(function := main_function(module))
        signatures.separate_outputs(function, range(len(signatures.outputs_of(function))))
        program = Program(module, self.approximate, self.signature, self._tuner)
        program._prefers_row_major = True
        return program, written

    def executor(self, layouts: tuple[Layout, ...]) -> Executor:
        """Returns the executor for inputs whose tensors have these layouts."""
        if layouts not in self._executors:
            module = self.module.clone()
            for position, (_, contiguity, order) in zip(self.tensors, layouts, strict=True):
                argument = main_function(module).args[position]
                domain = strided_domain(type_of(argument).shape, contiguity, order)
                signatures.set_input_domain(argument, domain)
            if self._prefers_row_major:
                signatures.prefer_row_major_outputs(main_function(module))
            executor = SpecializingExecutor(module, self.approximate)
            executor.tuner = self._tuner
            _with_checks(executor.signature, self.signature)
            self._executors[layouts] = executor
        return self._executors[layouts]

    def executor_for(self, inputs: Sequence[Any]) -> Executor:
        arrays = (describe_array(inputs[position]) for position in self.tensors)
        return self.executor(tuple(layout_of(x.shape, x.strides) for x in arrays))


class Runner:
    """Runs a program, and is quickest on inputs of the same form as the last."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.recent: tuple[Matcher, Run] = never, self

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        matches, run = self.recent
        if matches(inputs):
            return run(inputs)
        executor = self._program.executor_for(inputs)
        outputs = executor.run(inputs)
        self.recent = executor.repeater(inputs) or self.recent
        return outputs


def _with_checks(signature: Signature, model: Signature | None) -> Signature:
    if model is not None:
        signature.checks, signature.is_read_after = model.checks, model.is_read_after
    return signature


def _may_draw(op: Operation) -> bool:
    if isinstance(op, AttentionOp):
        return constant_of(op.operands[op.OPERANDS.index("dropout_p")]) != 0
    return isinstance(op, DrawOp)
