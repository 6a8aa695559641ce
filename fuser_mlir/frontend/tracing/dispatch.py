"""Chooses how a traced function runs: as it is, with a recorded gradient, or as a library's op."""

import sys
from typing import Any

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.tracing.arguments import Arguments
from fuser_mlir.frontend.tracing.frameworks import jax_op
from fuser_mlir.frontend.tracing.frameworks.torch_context import variables_of
from fuser_mlir.frontend.tracing.trace import Trace
from fuser_mlir.runtime.arrays.kinds import ArrayKind
from fuser_mlir.runtime.backends.base import Run
from fuser_mlir.runtime.calls.call_key import Matcher


def run_trace(trace: Trace, arguments: Arguments) -> tuple[list[Any], tuple[Matcher, Run] | None]:
    """Returns the outputs and, if there is one, a quicker way to run inputs of the same form."""
    if not (trace.is_constant and arguments.caller.records_gradient):
        return _run(trace, arguments)
    with sys.modules["torch"].no_grad():  # so an optimizer's step can write to its parameters
        return _run(trace, arguments)


def _run(trace: Trace, arguments: Arguments) -> tuple[list[Any], tuple[Matcher, Run] | None]:
    inputs = arguments.inputs
    variables = variables_of(inputs)
    if trace.writes_by_value and (variables or arguments.tracer):
        raise FuserError(
            "a CPU tensor of rank 0 cannot be changed in place while torch records a gradient or a "
            "graph: return its new value"
        )
    if arguments.tracer is ArrayKind.TORCH:
        from fuser_mlir.frontend.tracing.frameworks import torch_op

        trace.ask_again(inputs)
        return torch_op.run(trace.program(), inputs), None
    if arguments.tracer is ArrayKind.JAX:
        return jax_op.run_traced(trace.program(), inputs), None
    if arguments.is_jax and (repeater := jax_op.eager_repeater(trace.program(), inputs)):
        return repeater[1](inputs), repeater
    if variables:
        from fuser_mlir.frontend.tracing.frameworks.torch_autograd import RecordedCall

        call = RecordedCall(trace.program(), inputs, variables)
        return call(inputs), call.repeater()
    return trace.execute(inputs), trace.repeater(inputs)
