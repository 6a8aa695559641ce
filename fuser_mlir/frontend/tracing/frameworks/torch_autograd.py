"""Runs a program in torch's eager mode, and records its backward pass."""

from collections.abc import Sequence
from typing import Any

import torch

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.tracing.frameworks.program import Program, Runner
from fuser_mlir.frontend.tracing.frameworks.torch_context import may_use_atomics
from fuser_mlir.runtime.arrays.kinds import torch_dtype
from fuser_mlir.runtime.backends.base import Run, evaluated
from fuser_mlir.runtime.calls.call_key import Matcher


def second_derivative_error() -> FuserError:
    return FuserError(
        "the gradient of a jit function has no gradient in torch, as create_graph=True asks: "
        "compute the first derivative within the function, with fuser_mlir.grad"
    )


class RecordedCall:
    """Holds all that calls share if their inputs have the same form."""

    def __init__(self, program: Program, inputs: Sequence[Any], variables: Sequence[int]) -> None:
        sizes = program.sizes(inputs)
        passes = program.passes(variables, sizes, sizes, may_use_atomics())
        split, self.count = passes.split, len(program.output_types)
        self._runner, self.backward = Runner(passes.forward), Runner(passes.backward)
        self._passes, self._partial = passes, dict[tuple[bool, ...], tuple[Runner, list[int]]]()
        self.forward: Run = self._runner
        is_number = {
            at: at < len(inputs) and not isinstance(inputs[at], torch.Tensor) for at in split.saved
        }
        self.saved_tensors = [at for at in split.saved if not is_number[at]]
        self.saved_numbers = [(n, at) for n, at in enumerate(split.saved) if is_number[at]]
        self.seeded = {at: program.output_types[at] for at in split.seeded}
        self.constant = [at for at in range(self.count) if at not in self.seeded]
        self.sizes, self.size_inputs = sizes, [sizes[name] for name in split.size_names]
        self.is_on_host = not any(isinstance(x, torch.Tensor) and x.is_cuda for x in inputs)
        self.reached, self.input_count = split.reached, len(inputs)

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        return [*_apply(self, *inputs)]

    def repeater(self) -> tuple[Matcher, Run] | None:
        """Returns the test for inputs like the last. From now on it is called only on such."""
        matches, self.forward = self._runner.recent
        return None if self.forward is self._runner else (matches, self)

    def partial_backward(self, given: Sequence[Any]) -> tuple[Runner, list[int]]:
        """Returns the backward pass, and the inputs that it reaches, if some outputs are unused."""
        is_used = tuple(given[at] is not None for at in self.seeded)
        if is_used not in self._partial:
            program, reached = self._passes.backward_for(is_used)
            self._partial[is_used] = Runner(program), reached
        return self._partial[is_used]

    def zeros(self, position: int, like: torch.Tensor) -> torch.Tensor:
        """Returns the gradient of an output that has not been used."""
        output = self.seeded[position]
        zero = like.new_zeros((), dtype=torch_dtype(output.dtype))
        return zero.expand(evaluated(output.shape, self.sizes))


class JitFunction(torch.autograd.Function):
    """torch names the node of the backward pass after this class."""

    @staticmethod
    def forward(ctx: Any, call: RecordedCall, *inputs: Any) -> tuple[torch.Tensor, ...]:
        outputs = call.forward(inputs)
        if call.is_on_host:  # torch does not know which of these share memory
            outputs = [y if any(y is x for x in inputs) else y.clone() for y in outputs]
        values = (*inputs, *outputs)
        ctx.save_for_backward(*[values[at] for at in call.saved_tensors])
        ctx.call = call
        if call.saved_numbers:
            ctx.numbers = [(n, values[at]) for n, at in call.saved_numbers]
        if call.count == 1 and not call.constant and not outputs[0]._is_view():
            return (outputs[0],)
        # torch would refuse writes to a view that is made here, although no one else has its base.
        results = [y.detach() if y._is_view() else y for y in outputs[: call.count]]
        ctx.mark_non_differentiable(*[results[at] for at in call.constant])
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise second_derivative_error()
        call: RecordedCall = ctx.call
        gradients: list[torch.Tensor | None] = [None] * (call.input_count + 1)
        some = given[0] if call.count == 1 else next((g for g in given if g is not None), None)
        if some is None:
            return tuple(gradients)
        inputs = [*ctx.saved_tensors]
        for position, number in ctx.numbers if call.saved_numbers else ():
            inputs.insert(position, number)
        run, reached = call.backward, call.reached
        for at in call.seeded:
            if (seed := given[at]) is None:
                seed, (run, reached) = call.zeros(at, some), call.partial_backward(given)
            inputs.append(seed)
        if reached:
            for at, gradient in zip(reached, run(inputs + call.size_inputs), strict=True):
                gradients[at + 1] = gradient
        return tuple(gradients)


_apply = super(torch.autograd.Function, JitFunction).apply  # type: ignore
"""This skips what `Function.apply` does for `torch.func`, under which a call is refused."""
