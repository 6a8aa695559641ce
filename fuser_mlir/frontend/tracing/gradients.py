"""Defines `grad`, `value_and_grad` and `custom_gradient`, which work on any library's arrays."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, update_wrapper
from typing import Any

from xdsl.ir import SSAValue

from fuser_mlir.dialects.fuser import CopyOp, CustomGradientOp, GradientOp, type_of
from fuser_mlir.domain.symbolic.sizes import Sizes
from fuser_mlir.domain.tables.dtypes import DType
from fuser_mlir.errors import FuserError
from fuser_mlir.frontend import ops
from fuser_mlir.frontend.data_type import storage
from fuser_mlir.frontend.recording import current, user_location
from fuser_mlir.frontend.tracing.jit import JitFunction
from fuser_mlir.frontend.tracing.trees import flatten, rebuild
from fuser_mlir.frontend.values import TensorView, Val, as_val, emit, ir_value
from fuser_mlir.rewrites.autodiff.sweep import append_gradients

Function = Callable[..., Any]
Positions = int | Sequence[int]


def grad(function: Function, argnums: Positions = 0, has_aux: bool = False) -> JitFunction:
    """Returns a `jit` function for the gradient of one that returns a float of rank 0.

    `argnums` has the position of the argument to differentiate, or is a tuple of several. With
    `has_aux` the function returns a pair, whose second item is returned after the gradient.
    """
    return _derived(_gradient, function, _positions(argnums), has_aux)


def value_and_grad(
    function: Function, argnums: Positions = 0, has_aux: bool = False
) -> JitFunction:
    """Is like `grad`, but the result is a pair: what the function returns, and the gradient."""
    return _derived(_value_and_gradient, function, _positions(argnums), has_aux)


def custom_gradient(function: Function) -> JitFunction:
    """Makes a `jit` function of one that returns its result together with a backward function.

    That takes a gradient for each tensor of the result. It returns one for each tensor among the
    positional arguments, or `None` for zero.
    """
    return _derived(_with_custom_gradient, function)


def _derived(body: Function, function: Function, *options: object) -> JitFunction:
    if not callable(function):
        raise TypeError(f"expected a function, not {function!r}")
    derived = update_wrapper(partial(body, function, *options), function, updated=())
    if isinstance(function, JitFunction):
        return JitFunction(derived, function._approximate, function._autotune)
    return JitFunction(derived, approximate=True)


def _positions(argnums: Positions) -> int | tuple[int, ...]:
    listed = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if (
        not listed
        or not all(type(n) is int and n >= 0 for n in listed)
        or len({*listed}) < len(listed)
    ):
        raise TypeError(f"argnums is a position or a tuple of distinct ones, not {argnums!r}")
    return argnums if isinstance(argnums, int) else listed


def _gradient(
    function: Function, argnums: Positions, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    result, gradient = _value_and_gradient(function, argnums, has_aux, *args, **kwargs)
    return (gradient, result[1]) if has_aux else gradient


def _value_and_gradient(
    function: Function, argnums: Positions, has_aux: bool, /, *args: Any, **kwargs: Any
) -> tuple[Any, Any]:
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if max(positions) >= len(args):
        raise _error(
            f"argnums has {max(positions)}, but there are {len(args)} positional arguments"
        )
    leaves: list[Any] = []
    tree = flatten(tuple(args[position] for position in positions), leaves)
    handles = list(map(_variable, leaves))
    variables = list(map(ir_value, handles))
    replaced = dict(enumerate(args)) | dict(
        zip(positions, rebuild(tree, iter(handles)), strict=True)
    )
    tracer = current().tracer
    with tracer.differentiating() if tracer else nullcontext():
        result = function(*replaced.values(), **kwargs)
    if variables != list(map(ir_value, handles)):
        raise _error("an argument that is differentiated cannot be changed in place")
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise _error("with has_aux, the function must return a pair")
    found = _differentiate(result[0] if has_aux else result, variables)
    gradients = rebuild(tree, map(_gradient_handle, found, handles))
    return result, gradients[0] if isinstance(argnums, int) else gradients


def _variable(leaf: Any) -> Val:
    """Returns a copy, so that other names for the same tensor count as constants."""
    if not isinstance(leaf, Val | float) or not storage(as_val(leaf).dtype).is_float:
        what = leaf.dtype if isinstance(leaf, Val) else type(leaf).__name__
        raise _error(f"only floats have gradients, and the argument has the type {what}")
    value = as_val(leaf)
    if not value.is_tensor():
        return Val(value.dtype, current().add(CopyOp.make([ir_value(value)])).result)
    return ops.set(value)


def _differentiate(result: Any, variables: Sequence[SSAValue]) -> list[SSAValue | None]:
    is_float = isinstance(result, Val | float) and storage(as_val(result).dtype).is_float
    if not is_float or type_of(ir_value(as_val(result))).shape:
        raise _error(f"the function must return a float of rank 0, such as a sum, not {result!r}")
    recording, loss = current(), as_val(result)
    if isinstance(loss, TensorView):
        ops.set(loss)  # a read, which is refused if a write in place has outdated it
    example, seed = recording.example, ir_value(as_val(1.0), loss.dtype)
    sizes = Sizes(example and example.sizes)
    gradients = append_gradients(recording.function, [(ir_value(loss), seed)], variables, sizes)
    for value, relation in sizes.guards:
        highest = DType.I64.highest if relation == ">=" else 0
        if example is None or example.is_within(value, 0, highest) is None:
            problem = "grad: a size that is computed must not be 1 where it meets a larger one"
            recording.require(value, 0, highest, problem)
    return gradients


def _gradient_handle(gradient: SSAValue | None, variable: Val) -> Val:
    if not isinstance(variable, TensorView):
        return as_val(0.0) if gradient is None else Val(variable.dtype, gradient)
    zero = gradient is None
    result = ops.full(variable.shape, 0, variable.dtype) if zero else ops.set(TensorView(gradient))
    result._is_weak = variable._is_weak
    return result


def _with_custom_gradient(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    tensors = [ops.set(x) for x in args if isinstance(x, TensorView)]
    own = iter(tensors)
    variables = list(map(ir_value, tensors))
    pair = function(*(next(own) if isinstance(x, TensorView) else x for x in args), **kwargs)
    if not isinstance(pair, tuple) or len(pair) != 2 or not callable(pair[1]):
        raise _custom_error("the function must return a pair: its result, and a backward function")
    if variables != list(map(ir_value, tensors)):
        raise _custom_error("the function cannot change an argument in place")
    leaves: list[Any] = []
    tree = flatten(pair[0], leaves)
    results = {n: ops.stop_gradient(y) for n, y in enumerate(leaves) if isinstance(y, TensorView)}
    given = pair[1](*(emit(GradientOp.make([ir_value(y)]), y.dtype) for y in results.values()))
    gradients = list(given) if isinstance(given, tuple | list) else [given]
    if len(gradients) != len(tensors):
        raise _custom_error(
            f"the backward function must return {len(tensors)} gradient(s), one for each tensor "
            f"among the arguments, not {len(gradients)}"
        )
    operands = [v for x, g in zip(tensors, gradients, strict=True) for v in _pair_operands(x, g)]
    for position, y in results.items():
        leaves[position] = emit(
            CustomGradientOp.make([ir_value(y), *operands], storage(y.dtype)), y.dtype
        )
        leaves[position]._is_weak = y._is_weak
    return rebuild(tree, iter(leaves))


def _pair_operands(tensor: TensorView, gradient: Any) -> list[SSAValue]:
    if not storage(tensor.dtype).is_float:
        return []
    if gradient is None:
        gradient = ops.full([], 0, tensor.dtype)
    if not isinstance(gradient, TensorView) or gradient.ndim > tensor.ndim:
        raise _custom_error(f"{gradient!r} cannot be the gradient of {tensor!r}")
    return [ir_value(tensor), ir_value(ops.expand(gradient, tensor.shape))]


def _error(problem: str) -> FuserError:
    return FuserError(f"grad: {problem}", user_location())


def _custom_error(problem: str) -> FuserError:
    return FuserError(f"custom_gradient: {problem}", user_location())
