"""Makes a program an op of JAX, with rules for `jax.grad` and `jax.vmap`.

Each rule calls another program in the same way, so the transforms nest to any depth. On a GPU the
kernels become a part of XLA's program. On any other device, XLA calls back with host arrays.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fuser_mlir.dialects.fuser import AttentionPartOp
from fuser_mlir.domain.tables.dtypes import DTYPE_BY_NUMPY, Number
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.tracing.frameworks.program import Passes, Program
from fuser_mlir.frontend.tracing.layouts import layout_of
from fuser_mlir.runtime.arrays.array_info import ArrayInfo, row_major_strides
from fuser_mlir.runtime.arrays.jax_arrays import array_type, is_packed, refuse_narrowing
from fuser_mlir.runtime.arrays.kinds import Argument, to_numpy
from fuser_mlir.runtime.backends.base import Run, evaluated
from fuser_mlir.runtime.backends.xla_program import stage
from fuser_mlir.runtime.calls.call_key import Matcher
from fuser_mlir.runtime.cuda.driver import gpu
from fuser_mlir.runtime.plans.plan_cache import Target
from fuser_mlir.target.device import DEFAULT_DEVICE


def is_tracer(value: object) -> bool:
    return (jax := sys.modules.get("jax")) is not None and isinstance(value, jax.core.Tracer)


def describe_traced(array: Any) -> ArrayInfo:
    """Describes an array as XLA will pass it: row-major, aligned, and on the device."""
    if (dtype := DTYPE_BY_NUMPY.get(array.dtype)) is None:
        raise FuserError(f"the element type {array.dtype} is not supported")
    return _row_major(tuple(array.shape), dtype)


def _row_major(shape: tuple[int, ...], dtype: Any) -> ArrayInfo:
    return ArrayInfo(shape, row_major_strides(tuple(max(n, 1) for n in shape)), dtype, 0, 0)


def run_traced(program: Program, inputs: Sequence[Any]) -> list[Any]:
    jax = sys.modules["jax"]
    refuse_narrowing(jax, (output.dtype for output in program.output_types))
    if program.functional[1]:
        raise FuserError("while JAX traces a function, no array can be changed in place")
    if program.draws:
        raise FuserError(
            "XLA may repeat or merge a call, so nothing can be drawn in one: give each random op "
            "its rng_seed and rng_offset, and sdpfa no dropout"
        )
    return _Call(jax, program, inputs).differentiable(*_arrays(inputs))


def eager_repeater(program: Program, inputs: Sequence[Any]) -> tuple[Matcher, Run] | None:
    """Compiles a call on a GPU's arrays as an XLA program of its own, if it can be one.

    Its floats are then constants, so only the first that come with these arrays' types get one.
    """
    jax, arrays = sys.modules["jax"], _arrays(inputs)
    has_options = any(isinstance(op, AttentionPartOp) for op in program.function.body.ops)
    if (
        program.draws
        or has_options
        or not all(isinstance(x, jax.Array) and x.device.platform == "gpu" for x in arrays)
    ):
        return None
    key = tuple((x.shape, x.dtype) for x in arrays), jax.config.jax_enable_x64
    if key not in program.eager_calls:
        numbers = [x if isinstance(x, Number) else None for x in inputs]
        compiled = jax.jit(lambda *given: run_traced(program, _merged(numbers, given)))
        program.eager_calls[key] = _matcher(inputs), lambda given: compiled(*_arrays(given))
    return program.eager_calls[key] if program.eager_calls[key][0](inputs) else None


def _matcher(example: Sequence[Any]) -> Matcher:
    forms = [(type(x), repr(x) if isinstance(x, Number) else x.aval) for x in example]
    is_number = [isinstance(x, Number) for x in example]

    def matches(inputs: Sequence[Any]) -> bool:
        for x, (kind, form), by_value in zip(inputs, forms, is_number, strict=True):
            if type(x) is not kind:
                return False
            if (own := repr(x) if by_value else x.aval) is not form and own != form:
                return False
        return True

    return matches


def _arrays(inputs: Sequence[Any]) -> list[Any]:
    return [x for x in inputs if not isinstance(x, Number)]


@dataclass(frozen=True, eq=False)
class _Context:
    """Carries what is no array from the forward rule to the backward rule."""

    passes: Passes
    saved_numbers: list[Number | None]


class _Call:
    """Holds a program with its numbers and sizes. JAX's transforms see only the arrays."""

    def __init__(self, jax: Any, program: Program, inputs: Sequence[Any]) -> None:
        self._jax, self._program, self._sizes = jax, program, program.sizes(inputs)
        self._numbers = [x if isinstance(x, Number) else None for x in inputs]

    def inputs(self, arrays: Sequence[Any]) -> list[Any]:
        return _merged(self._numbers, arrays)

    def differentiable(self, *arrays: Any) -> list[Any]:
        batchable = self._jax.custom_batching.custom_vmap(lambda *given: self._run(given))
        batchable.def_vmap(self._batched)
        function = self._jax.custom_vjp(lambda *given: batchable(*given))
        function.defvjp(self._forward, self._backward, symbolic_zeros=True)
        return function(*map(self._jax.numpy.asarray, arrays))

    def _other(self, program: Program, inputs: Sequence[Any]) -> list[Any]:
        return _Call(self._jax, program, inputs).differentiable(*_arrays(inputs))

    def _forward(self, *primals: Any) -> tuple[list[Any], Any]:
        jax, program = self._jax, self._program
        inputs = self.inputs([primal.value for primal in primals])
        varied = (at for at, x in zip(program.tensors, primals, strict=True) if x.perturbed)
        passes = program.passes(list(varied), self._sizes, self._sizes, atomic=False)
        if any(is_packed(jax, program.output_types[at].dtype) for at in passes.split.seeded):
            raise FuserError("a second derivative through 64-bit floats needs jax_enable_x64")
        outputs = self._other(passes.forward, inputs)
        saved = [[*inputs, *outputs][at] for at in passes.split.saved]
        context = _Context(passes, [x if isinstance(x, Number) else None for x in saved])
        return outputs[: len(program.output_types)], jax.tree_util.Partial(
            partial(_pair, context), _arrays(saved)
        )

    def _backward(
        self, residuals: Callable[[], tuple[_Context, list[Any]]], given: Sequence[Any]
    ) -> tuple[Any, ...]:
        jax, (context, saved) = self._jax, residuals()
        split, zero = context.passes.split, jax.custom_derivatives.SymbolicZero
        seeds = [given[at] for at in split.seeded]
        program, reached = context.passes.backward_for(
            tuple(not isinstance(g, zero) for g in seeds)
        )
        inputs = _merged(context.saved_numbers, saved)
        inputs += [jax.numpy.zeros(g.shape, g.dtype) if isinstance(g, zero) else g for g in seeds]
        inputs += [self._sizes[name] for name in split.size_names]
        found = self._other(program, inputs) if reached else []
        return tuple(map(dict(zip(reached, found, strict=True)).get, self._program.tensors))

    def _batched(
        self, size: int, is_batched: Sequence[bool], *arrays: Any
    ) -> tuple[list[Any], list[bool]]:
        positions = (at for at, flag in zip(self._program.tensors, is_batched, strict=True) if flag)
        outputs = self._other(self._program.batched(tuple(positions), size), self.inputs(arrays))
        return outputs, [True] * len(outputs)

    def _run(self, arrays: Sequence[Any]) -> list[Any]:
        jax, (program, _) = self._jax, self._program.functional
        described = [
            Argument(_row_major(evaluated(own.shape, self._sizes), own.dtype), None)
            if x is None
            else Argument(None, x)
            for own, x in zip(program.signature.types, self._numbers, strict=True)
        ]
        executor = program.executor(tuple(layout_of(x.shape, x.strides) for x, _ in described if x))
        sizes = executor.signature.bind(described)
        types = [
            array_type(jax, evaluated(y.shape, self._sizes), y.dtype) for y in program.output_types
        ]

        def on_host(*given: Any) -> list[Any]:
            return jax.pure_callback(partial(self._on_host, program, types), types, *given)

        def on_gpu(*given: Any) -> list[Any]:
            device = gpu(jax.local_devices()[0].local_hardware_id).device
            plan, values = executor.plans.find_or_compile(Target(device, False), sizes)
            return stage(
                jax,
                plan,
                values,
                self.inputs(given),
                [own.dtype for own in program.signature.types],
            )

        if jax.default_backend() == "gpu":
            return jax.lax.platform_dependent(*arrays, cuda=on_gpu, default=on_host)
        executor.lower(DEFAULT_DEVICE, sizes, "concretize")  # so that bad sizes raise now
        return on_host(*arrays)

    def _on_host(self, program: Program, types: Sequence[Any], *arrays: Any) -> list[Any]:
        inputs = self.inputs(arrays)
        for position in program.tensors:
            own = program.signature.types[position]
            elements = np.asarray(inputs[position]).reshape(-1).view(own.dtype.numpy)
            inputs[position] = elements.reshape(evaluated(own.shape, self._sizes))
        outputs = map(to_numpy, program.executor_for(inputs).run(inputs))
        return [
            y.reshape(-1).view(t.dtype).reshape(t.shape)
            for y, t in zip(outputs, types, strict=True)
        ]


def _merged(numbers: Sequence[Number | None], arrays: Sequence[Any]) -> list[Any]:
    remaining = iter(arrays)
    return [next(remaining) if number is None else number for number in numbers]


def _pair(context: _Context, arrays: list[Any]) -> tuple[_Context, list[Any]]:
    return context, arrays
