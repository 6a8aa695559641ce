"""Defines `torch.ops.fuser_mlir.call`, which stands for a program in the graphs that torch traces.

Its first argument is the key of an entry in this process. The op is functional, so a write in place
is an output that is then copied. Its gradient is the same op with the key of the backward pass.
"""

import hashlib
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import torch

from fuser_mlir.errors import FuserError
from fuser_mlir.frontend.tracing.frameworks.program import Passes, Program, Runner
from fuser_mlir.frontend.tracing.frameworks.torch_autograd import second_derivative_error
from fuser_mlir.frontend.tracing.frameworks.torch_context import (
    example_size,
    may_use_atomics,
    variables_of,
)
from fuser_mlir.rewrites.autodiff.splitting import Split
from fuser_mlir.runtime.arrays.kinds import kind_of, torch_dtype

_TENSOR, _NUMBER, _SIZE = range(3)
"""These are the op's three lists of inputs."""


class _Entry(NamedTuple):
    program: Program
    run: Runner
    lists: tuple[int, ...]
    """For each input of the program, this says which list has it."""
    passes: Passes | None
    backward: str


_ENTRIES: dict[str, _Entry] = {}
_LIBRARY = torch.library.Library("fuser_mlir", "FRAGMENT")
_INPUTS = "str key, Tensor[] tensors, Scalar[] numbers, SymInt[] sizes"
_LIBRARY.define(f"call({_INPUTS}) -> Tensor[]")
_LIBRARY.define(  # `on` tells torch which device's generator a checkpoint must restore
    f"call.random({_INPUTS}, Tensor on) -> Tensor[]", tags=[torch.Tag.nondeterministic_seeded]
)
_OP, _RANDOM_OP = torch.ops.fuser_mlir.call.default, torch.ops.fuser_mlir.call.random
_DRAWS = count()


def op_for(program: Program, inputs: Sequence[Any]) -> tuple[Any, tuple[Any, ...]]:
    """Returns the op that runs a program's functional form, and its arguments.

    Each call that draws random numbers has a key of its own, so that no pass merges two.
    """
    key, *groups = _arguments(program, inputs)
    if not program.draws:
        return _OP, (key, *groups)
    return _RANDOM_OP, (f"{key}#{next(_DRAWS)}", *groups, _on_device(groups[_TENSOR]).detach())


def _on_device(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """Returns a tensor on the device of the call. One of rank 0 may be on the CPU beside others."""
    return next((x for x in tensors if not x.is_cpu), tensors[0])


def _arguments(program: Program, inputs: Sequence[Any]) -> tuple[Any, ...]:
    if any(kind_of(x) and not isinstance(x, torch.Tensor) for x in inputs):
        raise FuserError(
            "while torch traces a graph, all of a jit function's arrays must be tensors"
        )
    lists = tuple(_TENSOR if isinstance(x, torch.Tensor) else _NUMBER for x in inputs)
    if not (variables := variables_of(inputs)):
        return _register(program, lists), *_grouped(lists, inputs)
    sizes = program.sizes(inputs)
    example = {name: example_size(size) for name, size in sizes.items()}
    passes = program.passes(variables, sizes, example, may_use_atomics())
    backward = _register_backward(passes.backward, passes.split, lists)
    return _register(passes.forward, lists, passes, backward), *_grouped(lists, inputs)


def run(program: Program, inputs: Sequence[Any]) -> list[torch.Tensor]:
    op, arguments = op_for(program, inputs)
    outputs, written = op(*arguments), program.functional[1]
    for position, value in zip(written, outputs[len(outputs) - len(written) :], strict=True):
        inputs[position].copy_(value)
    returned = program.returned_inputs
    return [
        inputs[returned[n]] if returned.get(n) in written else outputs[n]
        for n in range(len(program.output_types))
    ]


def _register(
    program: Program, lists: tuple[int, ...], passes: Passes | None = None, backward: str = ""
) -> str:
    roles = passes and (passes.split.saved, passes.split.seeded, passes.split.reached)
    identity = program.key, lists, roles, backward, program.signature.checks
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()
    key = f"{program.function.sym_name.data}_{digest[:16]}"
    if key not in _ENTRIES:
        functional, _ = program.functional
        _ENTRIES[key] = _Entry(functional, Runner(functional), lists, passes, backward)
    return key


def _register_backward(program: Program, split: Split, lists: tuple[int, ...]) -> str:
    saved = [lists[at] if at < len(lists) else _TENSOR for at in split.saved]
    return _register(
        program, (*saved, *[_TENSOR] * len(split.seeded), *[_SIZE] * len(split.size_names))
    )


def _entry(key: str) -> _Entry:
    if (key := key.partition("#")[0]) not in _ENTRIES:
        raise FuserError(f"the jit function behind {key} has not been traced in this process")
    return _ENTRIES[key]


def _grouped(lists: Sequence[int], inputs: Sequence[Any]) -> list[list[Any]]:
    pairs = list(zip(lists, inputs, strict=True))
    return [[x for n, x in pairs if n == group] for group in (_TENSOR, _NUMBER, _SIZE)]


def _in_order(lists: Sequence[int], *groups: Sequence[Any]) -> list[Any]:
    remaining = list(map(iter, groups))
    return [next(remaining[group]) for group in lists]


def _call(key: str, tensors: Any, numbers: Any, sizes: Any, on: Any = None) -> list[torch.Tensor]:
    entry = _entry(key)
    inputs = _in_order(entry.lists, tensors, numbers, sizes) if numbers or sizes else tensors
    outputs = [(y.detach() if y._is_view() else y).contiguous() for y in entry.run(inputs)]
    return outputs if entry.program.tensors else [y.cpu() for y in outputs]


def _fake(key: str, tensors: Any, numbers: Any, sizes: Any, on: Any = None) -> list[torch.Tensor]:
    entry = _entry(key)
    values = entry.program.sizes(_in_order(entry.lists, tensors, numbers, sizes))
    like = _on_device(tensors)
    return [
        like.new_empty([size.evaluate(values) for size in y.shape], dtype=torch_dtype(y.dtype))
        for y in entry.program.output_types
    ]


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    key, *groups = inputs
    ctx.entry = entry = _entry(key)
    if entry.passes is None:
        raise second_derivative_error()
    split, arguments = entry.passes.split, _in_order(entry.lists, *groups[: _SIZE + 1])
    saved = [[*arguments, *output][at] for at in split.saved]
    ctx.save_for_backward(*(x for x in saved if isinstance(x, torch.Tensor)))
    ctx.numbers = [x for x in saved if not isinstance(x, torch.Tensor)]
    ctx.sizes = list(map(entry.program.sizes(arguments).get, split.size_names))
    ctx.empty = [[] if isinstance(x, list) and not x else None for x in groups[1:]]
    ctx.forms = {at: (output[at].shape, output[at].dtype) for at in split.seeded}
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*(y for at, y in enumerate(output) if at not in split.seeded))


def _backward(ctx: Any, given: Any) -> tuple[Any, ...]:
    if torch.is_grad_enabled():
        raise second_derivative_error()
    entry, split = ctx.entry, ctx.entry.passes.split
    used = [given[at] for at in split.seeded if given[at] is not None]
    gradients: dict[int, torch.Tensor] = {}
    program, reached = entry.passes.backward_for(
        tuple(given[at] is not None for at in split.seeded)
    )
    if used and reached:
        is_whole = program is entry.passes.backward
        key = entry.backward if is_whole else _register_backward(program, split, entry.lists)
        seeds = (
            used[0].new_zeros((), dtype=dtype).expand(shape) if given[at] is None else given[at]
            for at, (shape, dtype) in ctx.forms.items()
        )
        found = _OP(key, [*ctx.saved_tensors, *seeds], ctx.numbers, ctx.sizes)
        gradients.update(zip(reached, found, strict=True))
    of_inputs = [gradients.get(position) for position in range(len(entry.lists))]
    return None, _grouped(entry.lists, of_inputs)[_TENSOR], *ctx.empty


for _op in (_OP, _RANDOM_OP):
    _LIBRARY.impl(_op, _call, "CompositeExplicitAutograd")
    torch.library.register_fake(_op, _fake, lib=_LIBRARY)
    torch.library.register_autograd(_op, _backward, setup_context=_save, lib=_LIBRARY)
